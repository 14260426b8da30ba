"""Creating a run, or checking that a command continues the one that is there."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import median_low

from f2f.core.console import say
from f2f.core.errors import F2FError
from f2f.core.files import Folder
from f2f.core.options import listed
from f2f.core.weight_files import WeightFile
from f2f.core.windows import INPUT_FRAMES
from f2f.storage.header import Header
from f2f.storage.pyramid import PyramidShape
from f2f.storage.records import Clip
from f2f.storage.store import FeatureStore
from f2f.trainer.checkpoint import read_state
from f2f.trainer.run import CHECKPOINT, FORMAT_VERSION, INITIAL, STORE, WARM_START, Run, RunRecord
from f2f.trainer.scheduler import progress_under
from f2f.trainer.settings import Settings
from f2f.trainer.split import objects_move, split, usable_shots


def chosen_levels(names: str | Sequence[str] | None, shape: PyramidShape) -> list[int]:
    given = set(shape.names if names is None else listed(names))
    if given - set(shape.names):
        raise F2FError(f"--levels must name some of {','.join(shape.names)}, not {names!r}.")
    return [level for level, name in zip(shape.levels, shape.names) if name in given]


def create_run(
    files: Folder, store: FeatureStore, settings: Settings, model: str | type | None, init: Run | None
) -> Run:
    """The record is written last: until it is there, the folder is not a run."""
    if not store.clips:
        raise F2FError(f"{store.files.location} has no clips yet. Add some with `f2f extract`.")
    if init:
        _check_init(init, store, settings)
        for level, weights in [(level, init.weights(level)) for level in init.shape.levels]:
            WeightFile(weights).write(files.path / f"p{level}" / INITIAL)
    Header.create(Folder(files.path / STORE), store.manifest, store.header.basis, store.header.detector())
    clips = [store.record(name) for name in store.clips]
    if not (shots := usable_shots(store)):
        raise F2FError(
            f"No shot of {store.files.location} has {INPUT_FRAMES + 1} stored frames between its scene cuts. "
            "Add longer shots, or extract with a smaller step."
        )
    if old := [clip.name for clip in clips if not clip.searched_for_cuts]:
        say(f"{len(old)} clips, such as {old[0]!r}, were stored without their scene cuts. `f2f extract` adds those.")
    training, validation = split(shots, partial(objects_move, store))
    if not validation:
        say("The store has too little motion to hold frames out, so validation uses the training frames.")
    record = RunRecord(
        settings=settings,
        store=store.files.location,
        clips={clip.name: clip.source.content for clip in clips},
        training=tuple(training),
        validation=tuple(validation),
        init=init.digest() if init else None,
        step_seconds=_common_step(clips),
    )
    return Run(files, record, model).save()


def continue_run(run: Run, store: FeatureStore, settings: Settings, init: Run | None, retrain: Sequence[int]) -> Run:
    """Take on a new budget or a moved store, and refuse any other change. Levels in `retrain` begin again."""
    record, where = run.record, run.files.location
    # While a retraining is under way, the same command resumes it.
    states = {level: read_state(run, level) for level in retrain}
    over = all(progress_under(record.settings.level(level), state) >= 1 for level, state in states.items())
    changes = record.settings.differences(settings, [f"p{level}" for level in retrain])
    if init:
        _check_init(init, store, settings)
    if init and init.digest() != record.init:
        changes.append(f"other starting weights than those of {init.files.location}")
    if changes:
        raise F2FError(
            f"{where} was started with {'; '.join(changes)}. Leave the options out to carry on, pass a new --run "
            "folder, or begin chosen levels again with --retrain."
        )
    for level in retrain if over or record.settings.differences(settings) else ():
        if previous := run.files.read(run.path(level).name):
            run.files.write(f"p{level}/previous.safetensors", previous)
        for key in [*run.files.walk(f"p{level}")]:
            if key.endswith((CHECKPOINT, WARM_START)) or "tfevents" in key:
                run.files.delete(key)
    step_seconds = _common_step([store.record(name) for name in record.clips])
    updated = record.model_copy(
        update={
            "version": FORMAT_VERSION,
            "settings": settings,
            "store": store.files.location,
            "step_seconds": step_seconds,
        }
    )
    return run if updated == record else replace(run, record=updated).save()


def _common_step(clips: Sequence[Clip]) -> float | None:
    """Rates as close as 29.97 and 30 count as one."""
    steps = [clip.step_seconds or 0 for clip in clips]
    return median_low(steps) if max(steps) < 1.02 * min(steps) else None


def check_store(run: Run, store: FeatureStore) -> None:
    before, present = run.header.manifest, set(store.clips)
    fields = ((name, value) for name, value in before if name != "version")
    changes = [f"another {name}" for name, value in fields if getattr(store.manifest, name) != value]
    for name, content in run.record.clips.items():
        if name not in present:
            changes.append(f"no clip {name!r}")
        elif store.record(name).source.content != content:
            changes.append(f"a changed clip {name!r}")
    again = f"`f2f train STORE --run NEW --init {run.files.location}`"
    if changes:
        raise F2FError(
            f"{store.files.location} is not the store that {run.files.location} was trained on: it has "
            f"{', '.join(changes[:5])}. Pass that store, or start a new run with {again}."
        )
    if added := sorted(present - set(run.record.clips)):
        say(
            f"{len(added)} clips, such as {added[0]!r}, are newer than this run and are left out. To use them: {again}."
        )


def _check_init(init: Run, store: FeatureStore, settings: Settings) -> None:
    where, manifest = init.files.location, init.header.manifest
    if (manifest.basis, manifest.calibration.model_codes) != (
        store.manifest.basis,
        store.manifest.calibration.model_codes,
    ):
        raise F2FError(
            f"{store.files.location} has another basis than the store that {where} was trained on, so those weights "
            f"mean nothing here. Make the store with `f2f extract --like {where}/{STORE}`."
        )
    if (own := init.record.settings).model != settings.model:
        raise F2FError(f"{where} holds the {own.model} model. Pass that as --model.")
    if not own.hyperparameters.items() <= settings.hyperparameters.items():
        raise F2FError(f"{where} has the hyperparameters {own.hyperparameters}. Leave [hyperparameters] out.")
