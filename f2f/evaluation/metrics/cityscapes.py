"""Cityscapes' average precision, which is not COCO's. It equals that of cityscapesscripts, quirks included."""

from collections.abc import Iterable

import numpy as np

from f2f.core.instances import Instance
from f2f.core.matching import MIN_AREA, Matches, Truth, greedy_outcomes
from f2f.labels.base import Labels

_THRESHOLDS = np.arange(0.5, 1.0, 0.05)  # as the official scripts make them, down to the rounding


def truth_of(labels: Labels, name: str) -> Truth:
    """One class's objects. A crowd of under 100 pixels is void twice over, as it is in the official scripts."""
    objects, crowds = ([mask for other, mask in masks if other == name] for masks in (labels.objects, labels.crowds))
    small = [mask for mask in (*objects, *crowds) if mask.area < MIN_AREA]
    return Truth([mask for mask in objects if mask.area >= MIN_AREA], void=[labels.void, *crowds, *small])


def match(predictions: Iterable[Instance], truth: Truth) -> Matches:
    """An IoU must exceed the threshold. A second match is a miss; one that has none and lies on void is ignored."""
    ranked = sorted(predictions, key=lambda item: -item.score)
    ious = np.array([truth.ious(item, truth.required) for item in ranked]).reshape(len(ranked), len(truth.required))
    on_void, thresholds = np.array([truth.share_on_void(item.mask) for item in ranked]), _THRESHOLDS[:, None]
    excused = (on_void > thresholds) & (ious.max(1, initial=0) <= thresholds)
    outcomes = greedy_outcomes(ious, excused, np.nextafter(_THRESHOLDS, 1))
    return Matches(np.array([item.score for item in ranked]), outcomes, len(truth.required))


def area_by_trapezoids(hits: np.ndarray, counted: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The area under precision against hits, from a precision of 1. Equal scores make one point."""
    ends = np.flatnonzero(np.diff(scores, append=-np.inf))
    found, seen = (np.pad(counts.cumsum(axis=1)[:, ends], ((0, 0), (1, 0))) for counts in (hits, counted))
    return np.trapezoid(np.where(seen > 0, found / np.maximum(seen, 1), 1), found)
