"""What an evaluation worker does: score every method on a part of one clip."""

from __future__ import annotations

import io
import json
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from f2f.core.files import PathLike, local_path
from f2f.core.instances import Instance, Instances, class_key
from f2f.core.prefetch import prefetched
from f2f.core.windows import INPUT_FRAMES
from f2f.evaluation.methods import METHODS, Frame, ModelCache, Sample, prepared
from f2f.evaluation.tracking import window_record
from f2f.evaluation.truth import ALL, BOX, FrameTruth
from f2f.labels.base import read_sized
from f2f.labels.targets import FrameSequence
from f2f.pipeline.sources.sizes import size_of
from f2f.trainer.run import Run


@dataclass(frozen=True)
class EvaluationConfig:
    """What is the same for all parts. `digest` stands for the weights that the methods use."""

    run: str
    model: str | type | None
    head: Path | None
    digest: str
    methods: Sequence[str]
    horizons: Mapping[str, int]
    classes: Sequence[str] | None = None
    """Of the true labels."""
    masks: bool = True
    """Whether the truth has masks, and not only boxes."""

    @classmethod
    def checked(
        cls, run: Run, head: PathLike | None, methods: Sequence[str], horizons: Mapping[str, int]
    ) -> EvaluationConfig:
        file = local_path(head) if head else None
        return cls(run.files.location, run.given_model, file, prepared(run, methods, horizons, file), methods, horizons)

    def model_cache(self) -> ModelCache:
        return _model_cache(self.run, self.model, self.head, self.digest)


def samples(part: FrameSequence, horizons: Mapping[str, int]) -> Iterator[tuple[int, Frame, dict[str, Sample]]]:
    """For each target: its position, the frame before it, and a sample for each horizon that fits in its shot."""
    recent: deque[Frame] = deque(maxlen=INPUT_FRAMES + max(horizons.values()))
    shot_length = 0
    for position, (pixels, starts_shot) in enumerate(prefetched(part.source.shots(part.refs, part.timeline))):
        recent.append(Frame(pixels))
        shot_length = 1 if starts_shot else shot_length + 1
        if position in part.targets:
            by_horizon = {
                name: Sample(list(recent)[-steps - INPUT_FRAMES : -steps], steps, recent[-1])
                for name, steps in horizons.items()
                if shot_length >= INPUT_FRAMES + steps
            }
            yield position, recent[-2], by_horizon


def score_part(config: EvaluationConfig, part: FrameSequence) -> bytes:
    """An npz file of `HORIZON/frames`, `/across_cuts`, `/METHOD/predictions` and `/METHOD/windows`, and `cases`.

    If every true object has an id, it has `/METHOD/tracks` too. That and `cases` are JSON.
    """
    arrays: dict[str, list[np.ndarray]] = defaultdict(list)
    models, cases, tracks, with_ids = config.model_cache(), defaultdict(list), defaultdict(list), bool(config.classes)
    for position, before, by_horizon in samples(part, config.horizons):
        frame = np.array([part.refs[position].frame])
        for horizon, steps in config.horizons.items():
            if horizon not in by_horizon and position >= INPUT_FRAMES - 1 + steps:
                arrays[f"{horizon}/across_cuts"].append(frame)
        if not by_horizon:
            continue
        future, file = next(iter(by_horizon.values())).future, part.targets[position]
        velocity = models.velocities(future, before)
        if file and config.classes:
            truth = FrameTruth.of_labels(
                read_sized(file, size_of(future.pixels), "The frame"), config.classes, velocity
            )
        else:
            classes = list(dict.fromkeys(map(class_key, models.classes[1:])))
            truth = FrameTruth.of_detections(models.detections(future), classes, velocity)
        with_ids = with_ids and all(mask in truth.labels.tracks for _, mask in truth.labels.objects)
        true = Instances.of(truth.labels.size, (Instance.around(0, "", 1, mask) for mask in truth.required))
        for horizon, sample in by_horizon.items():
            case: dict[str, Any] = {"position": position, "objects": len(true), "truth": true.to_json(), "methods": {}}
            for method in config.methods:
                found = METHODS[method].forecast(models, sample)
                predictions, window = truth.score(found)
                predictions["window"] = len(arrays[f"{horizon}/frames"])
                arrays[f"{horizon}/{method}/predictions"].append(predictions)
                arrays[f"{horizon}/{method}/windows"].append(window)
                if with_ids:
                    shot = len(arrays.get(f"{horizon}/across_cuts", ()))
                    tracks[f"{horizon}/{method}/tracks"].append(window_record(truth, found, int(frame[0]), shot))
                hits = int((predictions["outcomes"][:, ALL if config.masks else BOX, 0] == 1).sum())
                case["methods"][method] = {"found": hits, "instances": found.only_present().to_json()}
            arrays[f"{horizon}/frames"].append(frame)
            cases[horizon].append(case)
    texts: dict[str, object] = {"cases": {horizon: _notable(found, config.methods) for horizon, found in cases.items()}}
    for name, content in (texts | (tracks if with_ids else {})).items():
        arrays[name].append(np.frombuffer(json.dumps(content).encode(), np.uint8))
    np.savez_compressed(data := io.BytesIO(), allow_pickle=False, **{k: np.concatenate(v) for k, v in arrays.items()})
    return data.getvalue()


def subject(methods: Sequence[str]) -> str:
    """The method whose worst cases are shown."""
    return "f2f" if "f2f" in methods else methods[0]


def missed(case: Mapping[str, Any], methods: Sequence[str]) -> int:
    return case["objects"] - case["methods"][subject(methods)]["found"]


def _notable(cases: list[dict[str, Any]], methods: Sequence[str]) -> dict[str, Any]:
    return {"example": cases[len(cases) // 2], "worst": max(cases, key=lambda case: missed(case, methods))}


@lru_cache(1)
def _model_cache(run: str, model: str | type | None, head: Path | None, digest: str) -> ModelCache:
    return ModelCache(Run.open(run, model), head)
