"""`extract`: from videos to a store, doing only what is missing."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from f2f.pipeline.extraction.plan import survey
from f2f.pipeline.extraction.report import ExtractReport
from f2f.pipeline.extraction.settings import Request
from f2f.pipeline.runtime.pool import Pool
from f2f.pipeline.runtime.visibility import require_paths, require_shared
from f2f.pipeline.sources.discovery import PathLike, Paths, SkippedError, describe, find_sources, tell
from f2f.storage import layout, writer
from f2f.storage.catalog import Catalog
from f2f.storage.errors import F2FError
from f2f.storage.files import Files, holds_other_files, open_files
from f2f.storage.header import Header
from f2f.storage.integrity import repair_header
from f2f.storage.records import Codec, Quality


def extract(
    videos: Paths,
    store: PathLike,
    *,
    detector: str | Path | None = None,
    codec: Codec | None = None,
    quality: Quality | None = None,
    split: str = "train",
    step_seconds: float | None = None,
    frame_step: int | None = None,
    fps: float | None = None,
    max_size: int | None = None,
    input_size: str | Sequence[int] | None = None,
    like: PathLike | None = None,
    verify: bool = True,
    workers: int | None = None,
    ray_address: str | None = None,
) -> ExtractReport:
    """Run the detector's backbone over the videos and store P2 to P5. The options are those of `f2f extract`.

    Raises:
        SkippedError: after the good clips are stored, if any source could not be used.
    """
    started = time.perf_counter()
    request, files = Request(codec, quality, step_seconds, frame_step, max_size, input_size), open_files(store)
    template = Header.open(open_files(like)) if like else None
    model = (existing := _existing(files)) or template
    report, manifest = ExtractReport(files.location), model.manifest if model else None
    sources, report.skipped = find_sources(videos, split, request.sampling(manifest, None), fps, report.notes)
    weights = None
    if detector or not existing:  # torchvision takes as long to import as the rest does, so it waits until needed
        from f2f.pipeline.detector.weights import COCO, Weights, load_weights

        weights = Weights.of_store(template) if template and not detector else load_weights(detector or COCO)
    sampling = request.sampling(manifest, weights)
    sources = [replace(source, sampling=sampling) for source in sources]
    if template and weights and weights.digest != template.manifest.detector:
        raise F2FError(f"{detector} is not the detector of {like}. Leave --detector out: --like brings its own.")

    with files.lock(), Pool(workers, ray_address) as pool:
        header = _existing(files)
        if header:
            request.check(header.manifest, weights, files.location)
            if header.manifest.sampling != sampling:
                raise F2FError(f"Another process made {files.location} meanwhile. Run this again.")
            if template and template.manifest.basis != header.manifest.basis:
                raise F2FError(f"{files.location} exists, with another basis than {like}'s. Extract to a new store.")
            header = repair_header(header, weights.at_size(sampling.input_size).to_bytes if weights else None)
        require_shared(pool, files)
        require_paths(pool, [source.path for source in sources])
        tasks, whole = survey(sources, Catalog(header) if header else None, pool, report, verify=verify)
        tell(report.notes)
        if not tasks and not whole:
            raise F2FError(describe(report.skipped))
        if not header:
            from f2f.pipeline.extraction.creation import create_store

            calibrating = time.perf_counter()
            assert weights
            (weights if input_size is None and not template else weights.at_size(sampling.input_size)).announce(
                detector or COCO
            )
            header = create_store(files, weights, request, sampling, template, tasks, pool)
            report.calibration_seconds = time.perf_counter() - calibrating
        report.unchanged = [clip.name for clip in whole]
        if tasks:
            from f2f.pipeline.extraction.writing import write_missing

            whole += write_missing(header, tasks, pool, report)
        writer.sweep(header, whole)
    report.extracted.sort()
    report.seconds = time.perf_counter() - started
    if report.skipped:
        raise SkippedError(report.skipped, report)
    return report


def _existing(files: Files) -> Header | None:
    if Header.is_at(files):
        return Header.open(files)
    if holds_other_files(files, layout.BEFORE_ROOT):
        raise F2FError(f"{files.location} holds files but is not a feature store. Pass a new or an empty folder.")
    return None
