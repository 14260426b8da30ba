"""Making a new store: from a calibration, or like another."""

from collections.abc import Sequence

from f2f.pipeline.calibration import samples
from f2f.pipeline.calibration.search import calibrate
from f2f.pipeline.detector.weights import Weights
from f2f.pipeline.extraction.plan import Task
from f2f.pipeline.extraction.settings import Request
from f2f.pipeline.runtime.console import say
from f2f.pipeline.runtime.pool import Pool
from f2f.pipeline.sources.discovery import describe
from f2f.storage.errors import F2FError
from f2f.storage.files import Files
from f2f.storage.header import Header
from f2f.storage.records import Calibration, Manifest, Sampling, sha256


def create_store(
    files: Files,
    weights: Weights,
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
        for index, picks in samples.choose([task.timeline for task in tasks]).items():
            pool.submit(index, samples.read, tasks[index].source, tasks[index].timeline, picks)
        read = dict(pool.results())
        # A clip that fails here fails again when it is extracted, and is reported then.
        frames = [frame for _, clip in sorted(read.items()) if not isinstance(clip, F2FError) for frame in clip]
        if len(frames) < 2:
            raise F2FError(describe({str(tasks[index].source.path): str(error) for index, error in read.items()}))
        say(f"Calibrating the codec on {len(frames)} frames.")
        kept = (like.basis, like.manifest.calibration.model_codes) if like else None
        basis, calibration = calibrate(weights, frames, codec, quality, kept)
        if codec == "auto":
            say(_outcome(calibration, basis.channels))
    detector = weights.at_size(sampling.input_size).to_bytes()
    manifest = Manifest(
        detector=weights.digest,
        detector_file=sha256(detector),
        basis=basis.digest,
        channels=basis.channels,
        sampling=sampling,
        codec=codec,
        quality=quality,
        calibration=calibration,
    )
    return Header.create(files, manifest, basis, detector)


def _outcome(calibration: Calibration, channels: int) -> str:
    setting, agreement = calibration.setting, calibration.agreement
    if not setting:
        return "No lossy setting kept the masks in agreement, so this store holds float16 features."
    chosen = f"Keeping {setting.codes} of {channels} codes at a step of {setting.step:g}"
    if not agreement:
        return f"{chosen}, a cautious setting: the frames held too few objects to measure agreement."
    return f"{chosen}. Agreement on {agreement.objects} objects: AP50 {agreement.ap50:.1f}, AP {agreement.ap:.1f}."
