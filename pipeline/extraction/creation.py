"""Making a new store: from a calibration, or like another."""

from collections.abc import Sequence

from f2f.core.console import say
from f2f.core.errors import F2FError, describe
from f2f.core.files import Files, holds_other_files
from f2f.core.pool import Pool
from f2f.core.records import sha256
from f2f.pipeline.calibration import samples
from f2f.pipeline.calibration.search import calibrate
from f2f.pipeline.detectors.base import Detector
from f2f.pipeline.detectors.loading import detector_bytes
from f2f.pipeline.extraction.plan import Task
from f2f.pipeline.extraction.settings import Request
from f2f.storage import layout
from f2f.storage.header import Header
from f2f.storage.records import Calibration, Manifest, Sampling


def create_store(
    files: Files,
    detector: Detector,
    request: Request,
    sampling: Sampling,
    like: Header | None,
    tasks: Sequence[Task],
    pool: Pool,
) -> Header:
    model = like.manifest if like else None
    codec, quality = request.coding(model)
    if like and (codec, quality) == (like.manifest.codec, like.manifest.quality):
        basis, calibration = like.basis, like.manifest.calibration
    else:
        for index, refs in samples.choose([task.timeline for task in tasks]).items():
            pool.submit(index, samples.read, tasks[index].source, tasks[index].timeline, refs)
        read = dict(pool.results())
        # A clip that fails here fails again when it is extracted, and is reported then.
        frames = [frame for _, clip in sorted(read.items()) if not isinstance(clip, F2FError) for frame in clip]
        if len(frames) < 2:
            raise F2FError(describe({str(tasks[index].source.path): str(error) for index, error in read.items()}))
        say(f"Finding how far the features can be compressed, on {len(frames)} frames.")
        kept = (like.basis, like.manifest.calibration.model_codes) if like else None
        basis, calibration = calibrate(detector, frames, codec, quality, kept)
        if codec == "auto":
            say(_outcome(calibration))
    data = detector_bytes(detector.at_size(sampling.input_size))
    manifest = Manifest(
        detector=detector.digest,
        detector_file=sha256(data),
        basis=basis.digest,
        family=detector.family,
        pyramid=detector.shape,
        channels=max(detector.shape.channels),
        sampling=sampling,
        codec=codec,
        quality=quality,
        calibration=calibration,
    )
    return Header.create(files, manifest, basis, data)


def _outcome(calibration: Calibration) -> str:
    if not calibration.setting:
        return "Any compression changed the masks too much, so this store holds float16 features."
    if not (agreement := calibration.agreement):
        return "The frames held too few objects to compare masks, so the features are compressed only lightly."
    return (
        f"Masks from the compressed features match the detector's own at AP50 {agreement.ap50:.1f} and "
        f"AP {agreement.ap:.1f}, on {agreement.objects} objects."
    )


def existing_store(files: Files) -> Header | None:
    if Header.is_at(files):
        return Header.open(files)
    if holds_other_files(files, layout.BEFORE_ROOT):
        raise F2FError(f"{files.location} holds files but is not a feature store. Pass a new or an empty folder.")
    return None
