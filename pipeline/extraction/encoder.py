"""Frames to the arrays that a store keeps."""

from collections.abc import Iterable, Iterator
from functools import cache, cached_property, partial
from itertools import tee

import numpy as np
import torch

from f2f.core import hardware
from f2f.core.errors import F2FError
from f2f.core.instances import Size
from f2f.pipeline.calibration.agreement import LIGHT_HEAD, TARGETS, sure_objects
from f2f.pipeline.calibration.coding import fast_head, quantised
from f2f.pipeline.calibration.span_check import COARSEST, ENOUGH_OBJECTS, SpanCoding, sufficient_coding
from f2f.pipeline.calibration.spot_check import checked_level, sufficient_setting
from f2f.pipeline.calibration.trial import Sample
from f2f.pipeline.detectors.base import Head
from f2f.pipeline.detectors.loading import stored_detector
from f2f.pipeline.sources.sizes import size_of
from f2f.storage import layout
from f2f.storage.codec import RangeError, to_float16
from f2f.storage.header import Header
from f2f.storage.records import Setting

_COARSER = 1.5
"""The factor on a step that a block's codes overflow."""


class Encoder:
    """Frames to a block's arrays, for one store."""

    def __init__(self, header: Header) -> None:
        self.basis, self.calibration = header.basis, header.manifest.calibration
        self.detector, self.target = stored_detector(header), TARGETS[header.manifest.quality]
        self.dtype = torch.float32 if self.calibration.needs_float32 else hardware.fast_dtype()
        self.backbone = self.detector.backbone(self.dtype, self.basis if self.calibration.setting else None)
        self.finder = cache(partial(fast_head, self.detector, self.dtype, self.basis))
        self.finder(self.calibration.model_codes)

    @cached_property
    def head(self) -> Head:
        return self.detector.head(self.dtype, self.basis, limits=LIGHT_HEAD)

    def coding(self, frames: Iterable[np.ndarray]) -> SpanCoding:
        """The frames are taken in two sweeps through the span, until they have shown enough objects."""
        picked, checked = list(frames), list[Sample]()
        for frame in picked[::2] + picked[1::2]:
            checked.append(Sample.of(codes := self.backbone(frame), self.head(codes, size_of(frame))))
            if sure_objects([sample.expected for sample in checked]) >= ENOUGH_OBJECTS:
                break
        return sufficient_coding(checked, self.head, self.finder, self.calibration, self.target)

    def block(
        self, frames: Iterator[np.ndarray], count: int, size: Size, coding: SpanCoding | None
    ) -> tuple[Setting | None, dict[str, np.ndarray]]:
        """A spot check of the first frame may improve on the span's setting. Without a `coding`, it gives float16.

        Values are never clipped. If some are too large for the step, the block is coded again with a coarser one.
        """
        setting = None
        while True:
            try:
                frames, attempt = tee(frames)
                return self._coded(attempt, count, size, coding, setting)
            except RangeError:
                assert coding and self.calibration.setting
                step = _COARSER * setting.step if setting else coding.setting.step
                if step > COARSEST * self.calibration.setting.step:
                    raise
                setting = coding.setting.model_copy(update={"step": step})

    def _coded(
        self, frames: Iterable[np.ndarray], count: int, size: Size, coding: SpanCoding | None, setting: Setting | None
    ) -> tuple[Setting | None, dict[str, np.ndarray]]:
        arrays: dict[str, np.ndarray] = {}
        for position, frame in enumerate(frames):
            trunk, shape = self.backbone.trunk(frame), self.basis.shape
            if {at: x.shape[-2:] for at, x in trunk.items()} != {at: shape.grid(size, at) for at in shape.levels}:
                raise F2FError("The detector's levels are not of the sizes that it declares. Correct its padding.")
            if coding:
                leading = self.backbone.outputs(trunk, coding.leading)
                boxes = self.finder(coding.leading).boxes(leading, size)
                if not setting:
                    level = checked_level(shape)
                    checked = self.backbone.outputs({level: trunk[level]})
                    setting = sufficient_setting(checked, boxes, coding.setting, self.calibration)
                stored = quantised(leading, partial(self.backbone.outputs_in, trunk), setting, boxes)
            else:
                pyramid, codes = self.backbone.outputs(trunk), self.calibration.model_codes
                boxes = self.finder(codes).boxes(
                    {at: self.basis.encode(x, at, codes) for at, x in pyramid.items()}, size
                )
                stored = {level: to_float16(planes[0]) for level, planes in pyramid.items()}
            values = {f"p{level}": planes.cpu().numpy() for level, planes in stored.items()}
            for name, value in (values | {layout.OBJECTNESS: boxes.objectness()}).items():
                if not position:
                    arrays[name] = np.empty((count, *value.shape), value.dtype)
                arrays[name][position] = value
        return setting, arrays
