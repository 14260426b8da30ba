import pytest
import torch
from support import FPN

import f2f
from f2f.core import hardware
from f2f.trainer.checkpoint import State
from f2f.trainer.scheduler import Scheduler
from f2f.trainer.settings import resolve


def from_text(tmp_path, text, **flags):
    (tmp_path / "s.toml").write_bytes(text.encode() if isinstance(text, str) else text)
    return resolve(FPN, tmp_path / "s.toml", flags)[0]


def test_flags_override_tables_which_override_shared_keys(tmp_path):
    settings = from_text(tmp_path, "batch = 2\nseed = 1\nminutes = 5\n[p2]\nbatch = 3\nseed = 2", seed=7, steps=9)
    assert (
        settings.level(2).batch,
        settings.level(3).batch,
        settings.level(2).seed,
        settings.level(2).crop_pixels,
    ) == (3, 2, 7, 192)
    assert (settings.level(4).minutes, settings.level(4).steps) == (None, 9)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    windows = from_text(tmp_path, "\ufeff# réglages\r\nobject_weight = 2\r\nbatch = 2.0\r\n")
    assert windows == from_text(tmp_path, "batch = 2\nobject_weight = 2.0")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat = 1", "no setting 'learning_rat'"),
        ("[p2]\nbach = 1", "no setting 'p2.bach'"),
        ("[p6]\nbatch = 1", "no setting 'p6'"),
        ("p2 = 1", "p2 cannot be 1"),
        ("batch = 0", "batch cannot be 0"),
        ("learning_rate = nan", "learning_rate cannot be nan"),
        ("steps = 5\nminutes = 1", "both set the budget"),
        ("batch: 2", "not TOML"),
        ("", "holds no settings"),
        ('model = "Paper"', "There are motion, paper"),
        ("batch = 2".encode("utf-16"), "UTF-8"),
    ],
)
def test_mistakes_are_named_with_their_file(tmp_path, text, message):
    with pytest.raises(f2f.F2FError, match=rf"s\.toml.*{message}"):
        from_text(tmp_path, text)


@pytest.mark.parametrize(
    ("level", "optimiser", "batch", "single_steps", "rates", "epochs"),
    [
        (5, "sgd", 4, 60_000, (1e-2, 5e-4), 60),
        (4, "sgd", 1, 80_000, (5e-3, 1e-4), 10),
        (3, "sgd", 1, 80_000, (1e-2, 2e-4), 10),
        (2, "adam", 1, 80_000, (5e-5, 1e-5), 10),
    ],
)
def test_the_cityscapes_recipe_is_the_papers_schedule(level, optimiser, batch, single_steps, rates, epochs):
    settings = resolve(FPN, "cityscapes")[0]
    own = settings.level(level)
    assert (own.optimiser, own.batch, own.steps) == (optimiser, batch, single_steps + epochs * 2975 // batch)
    schedulers = [Scheduler(own, State(step=step), 1, None) for step in (single_steps - 1, single_steps)]
    assert [(scheduler.finetuning, scheduler.learning_rate) for scheduler in schedulers] == list(
        zip((False, True), rates)
    )
    warm_starts = [
        Scheduler(settings.level(5), State(step=step), settings.p5_first_share, None) for step in (59_999, 60_000)
    ]
    assert [scheduler.done for scheduler in warm_starts] == [False, True]


def test_a_size_sets_the_widths_and_the_batch_and_a_file_overrides_it(tmp_path):
    large = from_text(tmp_path, "batch = 3", size="large")
    assert (large.hyperparameters["hidden_width"], large.object_width, large.level(2).batch) == (128, 384, 3)
    assert (
        resolve(FPN, flags={"size": "small"})[0]
        == resolve(FPN, saved=large, flags={"size": "small"}, levels=FPN.names)[0]
    )
    for flags, message in [({"size": "huge"}, "small, base, large"), ({"size": "base", "model": "paper"}, "Leave")]:
        with pytest.raises(f2f.F2FError, match=message):
            resolve(FPN, flags=flags)


@pytest.mark.parametrize(
    ("device", "frames", "width"), [("cpu", 10**6, 32), ("cuda", 500, 32), ("cuda", 20_000, 64), ("cuda", 10**6, 128)]
)
def test_a_new_runs_size_follows_the_device_and_the_store_and_a_saved_run_keeps_its_own(
    monkeypatch, device, frames, width
):
    small = resolve(FPN)[0]
    monkeypatch.setattr(hardware, "device", lambda: torch.device(device))
    assert resolve(FPN, stored_frames=frames)[0].hyperparameters["hidden_width"] == width
    assert resolve(FPN, saved=small, stored_frames=frames)[0] == small
    assert resolve(FPN, init=small, stored_frames=frames)[0] == small
