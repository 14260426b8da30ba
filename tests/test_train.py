import errno
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from support import RUN, SIZE, drive, flip_bit, read_frames, tree, write_frames
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import f2f
from f2f.core.weight_files import WeightFile
from f2f.heads.examples import Examples
from f2f.inference import last_stage
from f2f.trainer import level as trainer
from f2f.trainer import loop, scheduler
from f2f.trainer.level_model import Batch
from f2f.trainer.models.motion.network import MotionModel
from f2f.trainer.objective import relative_error
from f2f.trainer.run import Run
from f2f.trainer.sampling import Sampler
from f2f.trainer.split import usable_shots


def train(store, run, **options):
    return f2f.train(store, run, workers=1, **options)


def weights(run):
    return {path.name: path.read_bytes() for path in run.glob("p?.safetensors")}


def settings_file(folder, text):
    (folder / "settings.toml").write_text(text)
    return folder / "settings.toml"


@pytest.fixture(scope="module", autouse=True)
def brief_validation():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "_VALIDATION_BATCHES", 1)
        yield


@pytest.fixture(scope="module")
def finished(store, tmp_path_factory):
    path = tmp_path_factory.mktemp("finished") / "run"
    train(store, path, steps=6)
    return path


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_training_learns_and_leaves_its_measurements(store, tmp_path):
    report = train(store, tmp_path, steps=80, levels="p2", p5_start=False)
    assert list(weights(tmp_path)) == ["p2.safetensors"]
    frozen = settings_file(tmp_path, "learning_rate = 1e-12\nfinetune_learning_rate = 1e-12")
    untrained = train(store, tmp_path / "untrained", steps=1, levels="p2", p5_start=False, config=frozen)
    assert report.levels["p2"].validation_error < 0.95 * untrained.levels["p2"].validation_error < 0.95
    lines = [json.loads(line) for line in (tmp_path / "p2/log.jsonl").read_text().splitlines()]
    assert {"loss", "validation", "samples_per_second", "waiting", "seconds_left"} <= lines[-1].keys()
    assert report.levels["p2"].validation_error == min(line.get("validation", 9) for line in lines)
    events = EventAccumulator(str(tmp_path / "p2")).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in events] == [(x["step"], pytest.approx(x["loss"])) for x in lines]
    assert Image.open(tmp_path / "loss.png").width > 500


def test_the_best_validated_weights_are_kept_not_the_last(store, tmp_path, monkeypatch):
    errors, seen = iter([0.9, 0.5, 0.7]), []

    def scripted(model, *_):
        seen.append({name: value.clone() for name, value in model.state_dict().items()})
        return next(errors)

    monkeypatch.setattr(trainer, "relative_error", scripted)
    monkeypatch.setattr(scheduler, "_FEWEST_STEPS_BETWEEN", 2)
    assert train(store, tmp_path, steps=6, levels="p5").levels["p5"].best_step == 4
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "p5.safetensors"), seen[1], check_stride=False)


def test_single_steps_come_first_and_finer_levels_start_from_p5(store, tmp_path, monkeypatch):
    calls, real = [], trainer.rollout_loss

    def watched(model, batch, weight):
        calls.append((model.level, len(batch.frames), model.embed.weight.detach().clone()))
        return real(model, batch, weight)

    monkeypatch.setattr(trainer, "rollout_loss", watched)
    train(store, tmp_path / "run", steps=5, levels="p4,p5", config=settings_file(tmp_path, "finetune_share = 0.4"))
    p5, p4 = 5, 4
    assert [call[:2] for call in calls] == [(p5, 5)] * 2 + [(p4, 5)] * 3 + [(p4, 7)] * 2 + [(p5, 5)] + [(p5, 7)] * 2
    assert torch.equal(calls[2][2], calls[7][2])
    assert not torch.equal(calls[2][2], calls[0][2])


def test_without_a_budget_it_ends_when_validation_stops_improving(store, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "relative_error", lambda *_: 0.8)
    monkeypatch.setattr(scheduler, "_OPEN_STEPS_BETWEEN", 2)
    assert train(store, tmp_path, levels="p5").levels["p5"].step == 52  # 13 single steps, then 75% of fine-tuning


def test_a_finished_run_returns_at_once_and_a_larger_budget_extends_it(store, run):
    before = tree(run)
    assert train(store, run).levels["p2"].resumed_from_step == 6
    assert train(store, run, steps=6).levels["p2"].worker is None
    assert tree(run) == before
    longer = train(store, run, steps=8).levels["p3"]
    assert (longer.resumed_from_step, longer.step) == (6, 8)


def test_minutes_count_all_resumptions_together(store, tmp_path):
    first = train(store, tmp_path, minutes=0.05, levels="p5")
    assert train(store, tmp_path, minutes=0.05, levels="p5").levels["p5"].worker is None
    assert train(store, tmp_path, minutes=first.seconds / 60 * 0.9, levels="p5").levels["p5"].worker is None
    second = train(store, tmp_path, minutes=first.seconds / 60 + 0.03, levels="p5")
    assert second.levels["p5"].resumed_from_step == first.levels["p5"].step < second.levels["p5"].step


@pytest.mark.parametrize("failing", [14, 17, 21, 36])
def test_a_disk_that_fills_during_a_save_loses_nothing(store, finished, tmp_path, monkeypatch, failing):
    writes, write_bytes = iter(range(failing)), Path.write_bytes

    def filling(path, data):
        if next(writes, None) is None:
            write_bytes(path, data[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        write_bytes(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "_SAVE_SECONDS", (0, 0))
        patch.setattr(Path, "write_bytes", filling)
        with pytest.raises(f2f.F2FError, match="No space left"):
            train(store, tmp_path, steps=6)
    train(store, tmp_path, steps=6)
    assert weights(tmp_path) == weights(finished)


def test_a_loss_that_is_not_finite_never_reaches_a_checkpoint(store, run, monkeypatch):
    before, real = weights(run), trainer.rollout_loss
    monkeypatch.setattr(loop, "_SAVE_SECONDS", (0, 0))
    monkeypatch.setattr(trainer, "rollout_loss", lambda *args: real(*args) * float("nan"))
    with pytest.raises(f2f.F2FError, match=r"P5 stopped\. Its loss is not finite at step 16"):
        train(store, run, steps=40, levels="p5")
    tensors, state, _ = WeightFile.read(run / "p5/checkpoint.safetensors")
    assert (state["step"], weights(run)) == (6, before)
    assert all(tensor.isfinite().all() for tensor in tensors.values())


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"seed": 1}, "p2.seed = 0, not 1"),
        ({"model": "paper"}, "model = motion, not paper"),
        ({"p5_start": False}, "p5_start"),
    ],
)
def test_a_changed_setting_is_named(store, run, options, named):
    before = tree(run)
    with pytest.raises(f2f.F2FError, match=named):
        train(store, run, **options)
    assert tree(run) == before


def test_a_moved_store_is_fine_a_grown_one_is_mentioned_and_a_changed_one_refused(
    own_store, run, videos, tmp_path, capsys
):
    f2f.extract(shutil.copy(videos / "short.mp4", tmp_path / "new.mp4"), own_store, workers=1)
    train(own_store, run)
    assert "'new', are newer than this run" in capsys.readouterr().err
    (own_store / "index/long.json").unlink()
    with pytest.raises(f2f.F2FError, match="no clip 'long'"):
        train(own_store, run)


def test_retraining_touches_only_the_chosen_level_and_keeps_its_old_weights(store, run):
    before = weights(run)
    report = train(store, run, levels="p3", retrain=True, seed=5)
    assert (list(report.levels), report.levels["p3"].resumed_from_step) == (["p3"], 0)
    assert [name for name, data in weights(run).items() if data != before[name]] == ["p3.safetensors"]
    assert (run / "p3/previous.safetensors").read_bytes() == before["p3.safetensors"]


def test_a_new_budget_for_one_level_leaves_the_others_finished(store, run):
    train(store, run, levels="p4", retrain=True, minutes=0.01)
    assert [level.worker for level in train(store, run).levels.values()] == [None] * 4


def test_training_reads_while_clips_are_added(own_store, videos, finished, tmp_path, monkeypatch):
    real, added = trainer.rollout_loss, [shutil.copy(videos / "short.mp4", tmp_path / f"{name}.mp4") for name in "abc"]

    def adding(*args):
        if added:
            f2f.extract(added.pop(), own_store, workers=1)
        return real(*args)

    monkeypatch.setattr(trainer, "rollout_loss", adding)
    train(own_store, tmp_path / "run", steps=6)
    assert len(f2f.FeatureStore.open(own_store).clips) == 6
    assert weights(tmp_path / "run") == weights(finished)


def test_init_starts_every_level_from_the_earlier_run(videos, store, tmp_path):
    f2f.extract(videos / "day 1", tmp_path / "like", like=RUN / "store", workers=1)
    frozen = settings_file(tmp_path, "learning_rate = 1e-12")
    train(tmp_path / "like", tmp_path / "run", init=RUN, steps=1, config=frozen)
    for level in (2, 3, 4, 5):
        torch.testing.assert_close(*(Run.open(run).model(level).state_dict() for run in (tmp_path / "run", RUN)))
    with pytest.raises(f2f.F2FError, match=r"another basis.*extract --like"):
        train(store, tmp_path / "other", init=RUN)


@pytest.mark.parametrize("codec", ["auto", "float16"])
@pytest.mark.parametrize("model", ["motion", "paper"])
def test_both_models_train_from_both_codecs_and_forecast_without_the_store(store, videos, tmp_path, model, codec):
    f2f.extract(videos / "short.mp4", tmp_path / "s", like=store, codec=codec, workers=1)
    train(tmp_path / "s", tmp_path / "run", model=model, steps=3)
    shutil.rmtree(tmp_path / "s")
    forecaster = f2f.Forecaster.load((tmp_path / "run").rename(tmp_path / "moved"))
    assert [found.size for found in forecaster.predict(read_frames(videos / "short.mp4")[:12:3], 2)] == [(128, 256)] * 2


def test_damage_to_a_run_is_named(store, run):
    flip_bit(run / "p3.safetensors")
    with pytest.raises(f2f.DamagedError, match=r"p3\.safetensors"):
        f2f.Forecaster.load(run)
    (run / "p3.safetensors").unlink()
    assert train(store, run).levels["p3"].step == 6
    f2f.Forecaster.load(run)


@pytest.mark.parametrize("fault", ["never tuned", "trained further"])
def test_a_run_is_not_used_until_its_scores_fit_its_weights(store, run, videos, tmp_path, monkeypatch, fault):
    if fault == "never tuned":
        (run / "confidence.json").unlink()
    else:
        with monkeypatch.context() as patch:
            patch.setattr(last_stage, "finish", lambda *_: 0)
            patch.setattr(trainer, "relative_error", lambda *_: 0.0)
            train(store, run, steps=7)
    for use in (f2f.Forecaster.load, lambda run: f2f.evaluate(run, videos / "day 1", workers=1)):
        with pytest.raises(f2f.F2FError, match=r"has not finished training.*f2f train"):
            use(run)
    before = weights(run)
    train(store, run, steps=1)
    f2f.Forecaster.load(run)
    assert weights(run) == before


@pytest.fixture(scope="module")
def odd_clips(store, videos, tmp_path_factory):
    """Short clips, of which the shortest is black and another is 16 pixels wide, and a long black one."""
    folder = tmp_path_factory.mktemp("odd")
    for name, frames in {
        "black": [np.zeros((*SIZE, 3), np.uint8)] * 15,
        "long black": [np.zeros((*SIZE, 3), np.uint8)] * 90,
        "tiny": [frame[50:66, 120:136].copy() for frame in drive(0, 60)],
        **{f"drive {seed}": drive(seed, 24) for seed in (1, 2, 3)},
    }.items():
        write_frames(folder / f"{name}.mp4", frames, rate=17)
    f2f.extract(folder, folder / "s", like=store, workers=1)
    return f2f.FeatureStore.open(folder / "s")


def test_a_black_clip_is_never_the_validation_set(odd_clips, tmp_path):
    report = train(odd_clips.files.location, tmp_path, steps=2, levels="p2", p5_start=False)
    assert [stretch.clip[:5] for stretch in Run.open(tmp_path).record.validation] == ["drive"]
    assert report.levels["p2"].validation_error < 1


def test_where_nothing_changes_all_weights_validate_alike():
    assert relative_error(MotionModel(8, 2), [Batch(torch.ones(7, 1, 8, 8, 8), torch.ones(7, 1, 1, 8, 8))], 0) == 1


def test_a_tiny_clip_shrinks_no_other_clips_crops(odd_clips, finished):
    shots, settings = usable_shots(odd_clips), Run.open(finished).record.settings.level(2)
    sampler = Sampler(odd_clips, shots, 2, settings, codes=4, steps=1, device="cpu")
    sizes = Counter(sampler.batch(number).frames.shape[-2:] for number in range(100))
    assert sizes[32, 48] + sizes[8, 8] == 100
    assert sizes[8, 8] <= 6  # its share of the windows is 0.29, and of their cells 0.017
    examples = Examples(odd_clips, None)
    batches = [examples.batch(list(range(len(examples))), np.random.default_rng(seed)) for seed in range(10)]
    assert sum(pyramid[2].shape[-2:] == (32, 48) for pyramid, _ in batches) >= 9


def test_only_a_new_folder_becomes_a_run(own_store, videos):
    for folder in (own_store, videos):
        with pytest.raises(f2f.F2FError, match="not a run"):
            train(own_store, folder, steps=1)
