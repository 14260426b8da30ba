"""`f2f extract`: from videos to a store, doing only what is missing."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from f2f.commands.options import Fps, InputSize, RayAddress, Split, Videos, Workers
from f2f.core.errors import F2FError, SkippedError, describe
from f2f.core.files import PathLike, open_files
from f2f.pipeline.extraction.report import ExtractReport


def extract(
    videos: Videos,
    store: Annotated[PathLike, Option(help="A folder or an s3:// URL. Options left out follow an existing store.")],
    *,
    detector: Annotated[
        str | Path | None,
        Option(metavar="coco|coco-v2|FILE", help="A .pth, .safetensors or .pkl file. [default: coco]"),
    ] = None,
    codec: Annotated[Literal["auto", "float16"] | None, Option(help="[default: auto]")] = None,
    quality: Annotated[
        Literal["small", "standard", "high"] | None, Option(help="Size against fidelity. [default: standard]")
    ] = None,
    split: Split = "train",
    step_seconds: Annotated[float | None, Option(help="The time step between stored frames. [default: 0.17]")] = None,
    frame_step: Annotated[int | None, Option(help="Store every Nth frame instead.")] = None,
    fps: Fps = None,
    max_size: Annotated[int | None, Option(help="Shrink frames with a longer side. [default: 2048]")] = None,
    input_size: InputSize = None,
    like: Annotated[
        PathLike | None, Option(metavar="STORE", help="Reuse that store's detector, basis and options.")
    ] = None,
    verify: Annotated[bool, Option(help="Check the stored clips' bytes, and repair the damaged.")] = True,
    workers: Workers = None,
    ray_address: RayAddress = None,
) -> ExtractReport:
    """Store the feature pyramids of videos. Run again, it does only what is missing.

    Example: f2f extract videos/ --store videos.zarr
    """
    from f2f.core.pool import Pool
    from f2f.core.visibility import require_paths, require_shared
    from f2f.pipeline.detectors.loading import announce, detector_bytes, load_detector, stored_detector
    from f2f.pipeline.extraction.creation import create_store, existing_store
    from f2f.pipeline.extraction.plan import survey
    from f2f.pipeline.extraction.settings import Request
    from f2f.pipeline.extraction.writing import write_missing
    from f2f.pipeline.sources.discovery import find_sources, tell
    from f2f.storage import writer
    from f2f.storage.catalog import Catalog
    from f2f.storage.header import Header
    from f2f.storage.integrity import repair_header

    started = time.perf_counter()
    request, files = Request(codec, quality, step_seconds, frame_step, max_size, input_size), open_files(store)
    template = Header.open(open_files(like)) if like else None
    model = (existing := existing_store(files)) or template
    report, manifest = ExtractReport(files.location), model.manifest if model else None
    sources, report.skipped = find_sources(videos, split, request.sampling(manifest, None), fps, report.notes)
    loaded = None
    if detector or not existing:
        loaded = stored_detector(template) if template and not detector else load_detector(detector or "coco")
    sampling = request.sampling(manifest, loaded)
    sources = [replace(source, sampling=sampling) for source in sources]
    if template and loaded and loaded.digest != template.manifest.detector:
        raise F2FError(f"{detector} is not the detector of {like}. Leave --detector out: --like brings its own.")

    with files.lock(), Pool(workers, ray_address) as pool:
        header = existing_store(files)
        if header:
            request.check(header.manifest, loaded, files.location)
            if header.manifest.sampling != sampling:
                raise F2FError(f"Another process made {files.location} meanwhile. Run this again.")
            if template and template.manifest.basis != header.manifest.basis:
                raise F2FError(f"{files.location} exists, with another basis than {like}'s. Extract to a new store.")
            header = repair_header(
                header, partial(detector_bytes, loaded.at_size(sampling.input_size)) if loaded else None
            )
        require_shared(pool, files)
        require_paths(pool, [source.path for source in sources])
        tasks, whole = survey(sources, Catalog(header) if header else None, pool, report, verify=verify)
        tell(report.notes)
        if not tasks and not whole:
            raise F2FError(describe(report.skipped))
        if not header:
            calibrating = time.perf_counter()
            assert loaded
            as_run = loaded if input_size is None and not template else loaded.at_size(sampling.input_size)
            announce(as_run, detector or "coco")
            header = create_store(files, loaded, request, sampling, template, tasks, pool)
            report.calibration_seconds = time.perf_counter() - calibrating
        report.unchanged = [clip.name for clip in whole]
        if tasks:
            whole += write_missing(header, tasks, pool, report)
        writer.sweep(header, whole)
    report.extracted.sort()
    report.seconds = time.perf_counter() - started
    if report.skipped:
        raise SkippedError(report.skipped, report)
    return report
