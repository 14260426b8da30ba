"""How well a method's forecasts keep the true objects' identities. Every method is linked as `predict` links."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import Any

import numpy as np

from f2f.core.instances import Instances
from f2f.evaluation.metrics.identity import TrackedFrame, identity_counts, idf1
from f2f.evaluation.truth import FrameTruth
from f2f.inference.tracking import LINKED_FRAMES, Tracker
from f2f.labels.targets import FrameSequence

_Window = dict[str, Any]


def window_record(truth: FrameTruth, found: Instances, frame: int, shot: int) -> _Window:
    """What is kept of a window until all its clip's parts are scored. `shot` counts the cuts in its part so far."""
    kept, ious = truth.trackable(found)
    ids = [truth.labels.tracks[mask] for _, mask in truth.labels.objects]
    return {"frame": frame, "shot": shot, "ids": ids, "instances": kept.to_json(), "ious": ious.tolist()}


def tracking_score(parts: Iterable[tuple[FrameSequence, list[_Window]]]) -> float | None:
    """IDF1 over all the sequences."""
    counts = np.zeros(3)
    for _, own in groupby(parts, lambda pair: (pair[0].source.path, pair[0].number)):
        counts += identity_counts(_tracked(own))
    return idf1(counts)


def _tracked(parts: Iterable[tuple[FrameSequence, list[_Window]]]) -> Iterator[TrackedFrame]:
    tracker, last = Tracker(), None
    for part, windows in parts:
        for shot, group in groupby(windows, lambda window: window["shot"]):
            if shot:
                tracker.forget()
            while span := list(islice(group, LINKED_FRAMES)):
                frames = [window["frame"] for window in span]
                gaps = np.diff([frames[0] if last is None else last, *frames]) / part.timeline.step
                last = frames[-1]
                tracked = tracker.extend([Instances.from_json(window["instances"]) for window in span], gaps.tolist())
                for window, found in zip(span, tracked):
                    ious = np.array(window["ious"]).reshape(len(window["ids"]), len(found))
                    yield TrackedFrame(window["ids"], [item.track for item in found], ious)
