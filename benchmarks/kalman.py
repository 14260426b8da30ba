"""`track` against the Kalman trackers of the `trackers` package, which see every frame and a track's whole past.

The best of 36 settings is chosen on one set of labelled videos, and scored on another. First run
`pip install --no-deps trackers supervision pydeprecate defusedxml tqdm`; its OpenCV would replace ours.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import supervision
import torch
import trackers
import typer
from common import cityscapes_ap, frames_of, report

import f2f
from f2f.core.instances import Instances
from f2f.inference.mask_motion import Moves
from f2f.labels.base import Labels, read_sized
from f2f.labels.clips import ClipName
from f2f.labels.formats import open_labels
from f2f.pipeline.detectors.loading import stored_detector
from f2f.pipeline.detectors.predictor import Predictor
from f2f.pipeline.sources.discovery import find_sources
from f2f.trainer.run import Run

HORIZONS = {"short": 1, "mid": 3}


class Clip(NamedTuple):
    found: list[Instances]
    labels: dict[int, Labels]
    step: int
    """In frames."""


class Setting(NamedTuple):
    tracker: str
    least_iou: float
    process_noise: float
    """A factor on the tracker's own."""
    doubt: float
    """How much a score falls with the distance that the object moves."""


def clips(run: Run, videos: Path, truth: Path) -> Iterator[Clip]:
    detector, labels = Predictor(stored_detector(run.header), run.sampling, torch.float32), open_labels(truth)
    for source in find_sources(videos, "val", run.sampling, None, {})[0]:
        found = [detector(frame) for _, frame in frames_of(source.path, 1)]
        files = labels.frames(ClipName.of(source), alone=False)
        yield Clip(found, {at: read_sized(x, found[0].size, "") for at, x in files.items()}, source.scan().step)


def forecasts(clip: Clip, setting: Setting, steps: int) -> Iterator[tuple[Labels, Instances]]:
    tracker = getattr(trackers, setting.tracker)(minimum_consecutive_frames=1, minimum_iou_threshold=setting.least_iou)
    for frame, found in enumerate(clip.found):
        boxes = np.array([item.box for item in found], float).reshape(-1, 4)
        tracker.update(supervision.Detections(boxes, confidence=np.array([item.score for item in found])))
        for estimator in (track.state_estimator for track in tracker.tracks if not track.age):
            estimator.set_kf_covariances(process_noise=setting.process_noise * estimator.kf.process_noise)
        if frame >= 3 * clip.step and (labels := clip.labels.get(frame + steps * clip.step)):
            yield labels, extended(found, boxes, tracker.tracks, steps * clip.step, setting.doubt)


def extended(found: Instances, boxes: np.ndarray, tracks: list, frames: int, doubt: float) -> Instances:
    """Each mask is put into the box that its filter predicts. One without a track stays, and is less sure."""
    ahead, ages = boxes.copy(), np.zeros(len(boxes))
    for track in (track for track in tracks if not track.time_since_update):
        own = supervision.box_iou_batch(track.get_state_bbox()[None], boxes).argmax()
        (estimator := copy.deepcopy(track.state_estimator)).predict(frames)
        ahead[own], ages[own] = estimator.state_to_bbox(), 1 + track.age
    (centres, sides), (places, sizes) = (((x[:, 2:] + x[:, :2]) / 2, x[:, 2:] - x[:, :2]) for x in (boxes, ahead))
    distances = np.linalg.norm((places - centres) / sides, axis=1)
    factors = (0.3 + 0.1 * ages.clip(max=7)) / (1 + doubt * distances)
    moves = Moves(found, 1, centres, places - centres, (sizes / sides).clip(0.3, 3), ages, factors[:, None])
    return Instances.of(found.size, (replace(x.item, score=x.item.score * x.evidence[0]) for x in moves.warped()))


def scored(videos: list[Clip], setting: Setting, steps: int) -> dict[str, float]:
    return cityscapes_ap(pair for clip in videos for pair in forecasts(clip, setting, steps))


def main(run: Path, tuning_videos: Path, tuning_truth: Path, videos: Path, truth: Path) -> None:
    trained, figures = Run.open(run), {}
    tuning, scoring = list(clips(trained, tuning_videos, tuning_truth)), list(clips(trained, videos, truth))
    settings = [
        Setting(*own) for own in product(("SORTTracker", "ByteTrackTracker"), (0.02, 0.1, 0.3), (0.1, 1, 10), (0.3, 2))
    ]
    ours = f2f.evaluate(run, videos, methods="track", truth=truth, workers=1).results
    for horizon, steps in HORIZONS.items():
        best = max(settings, key=lambda setting: scored(tuning, setting, steps)["ap50"])
        figures[f"{horizon}: the best setting"] = best
        for name, scores in {"Kalman": scored(scoring, best, steps), "track": ours[horizon]["track"]}.items():
            figures |= {f"{horizon}: {name}, {key}": scores[key] for key in ("ap50", "ap")}
    report(**figures)


if __name__ == "__main__":
    typer.run(main)
