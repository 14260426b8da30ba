"""A researcher's own model: trained, resumed, placed and scored, and never imported because a file names it."""

import json
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from support import FIXTURES, cli, cli_json, examples, install, read_frames, tree
from torch import nn

import f2f
from f2f.trainer import level, loop
from f2f.trainer.run import Run

STORE = FIXTURES / "store-v1"


class Noisy(nn.Module):
    """With what a plain loop gets wrong: dropout, running statistics, a 3D kernel, a tied and an unused layer."""

    def __init__(self, channels, level, width=4, rate: float = 0):
        super().__init__()
        self.level, self.unused = level, nn.Linear(1, 1)
        self.layers = nn.Sequential(nn.Conv3d(4, width, 1), nn.BatchNorm3d(width), nn.Dropout(0.5))
        self.out = self.tied = nn.Conv2d(width * channels, channels, 1)

    def forward(self, past):
        batch, _, _, height, width = past.shape
        return past[:, -1] + self.out(self.layers(past).view(batch, -1, height, width))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A folder with the docs' model in it."""
    (tmp_path / "my_models.py").write_text(examples("extending.md")[0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(level, "_VALIDATION_BATCHES", 1)
    yield
    sys.modules.pop("my_models", None)


def train(run="run", **options):
    return f2f.train(STORE, run, workers=1, **{"steps": 2} | options)


def test_the_docs_example_learns_and_is_scored(store, videos, tmp_path):
    assert len(examples("extending.md")[0].splitlines()) <= 20
    untrained = f2f.train(store, "untrained", model="my_models:Net", steps=1, levels="p5", workers=1)
    (tmp_path / "videos.zarr").symlink_to(store)
    (tmp_path / "held-out").symlink_to(videos / "day 1")
    names = {}
    exec(examples("extending.md")[1], names)
    assert names["report"].levels["p5"].validation_error < 0.9 * untrained.levels["p5"].validation_error
    assert names["scores"].results["short"]["f2f"]["ap50"] > 30
    settings = json.loads((tmp_path / "run/run.json").read_text())["settings"]
    assert (settings["model"], settings["hyperparameters"]) == ("my_models:Net", {"width": 64})
    names["Net"](Run.open("run").header.manifest.calibration.model_codes).load_state_dict(
        safetensors.torch.load_file("run/p2.safetensors")
    )


def test_an_interrupted_training_ends_with_an_unbroken_ones_weights(monkeypatch, videos):
    train("whole", model=Noisy, steps=4)
    losses, real = iter(range(10)), level.rollout_loss

    def interrupted(*args):
        if next(losses, None) is None:
            raise KeyboardInterrupt
        return real(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_SAVE_SECONDS", (0, 0))
        patch.setattr(level, "rollout_loss", interrupted)
        train(model=Noisy, steps=4)
    assert train(model=Noisy, steps=4).levels["p4"].resumed_from_step == 1
    assert Run.open("run").digest() == Run.open("whole").digest()
    forecaster, frames = f2f.Forecaster.load("run", model=Noisy), read_frames(videos / "short.mp4")[:12:3]
    first, second = ([item.score for item in forecaster.predict(frames, 1)[0]] for _ in range(2))
    assert first == second != []


def test_a_file_that_names_a_class_never_imports_it(tmp_path, videos):
    train(model="my_models:Net")
    del sys.modules["my_models"]
    (tmp_path / "s.toml").write_text('model = "my_models:Net"')
    for use in (
        lambda: f2f.Forecaster.load("run"),
        lambda: f2f.predict("run", videos / "short.mp4", "out"),
        lambda: f2f.evaluate("run", videos),
        lambda: train(),
        lambda: train("new", init="run"),
        lambda: train("new", config="s.toml"),
    ):
        with pytest.raises(f2f.F2FError, match=r"imports no code because a file says so.*--model my_models:Net"):
            use()
    assert "my_models" not in sys.modules
    with pytest.raises(f2f.F2FError, match=r"holds the model my_models:Net, not .*Noisy"):
        f2f.Forecaster.load("run", model=Noisy)
    (tmp_path / "moved").mkdir()
    f2f.Forecaster.load("run", model=f"{(tmp_path / 'my_models.py').rename('moved/my_models.py')}:Net")


def test_an_installed_model_needs_naming_only_once(tmp_path, monkeypatch):
    install(monkeypatch, tmp_path, "f2f.models", "mine = my_models:Net")
    train(model="mine")
    assert type(f2f.Forecaster.load("run").models()[2].net).__name__ == "Net"


def test_hyperparameters_are_recorded_checked_and_inherited(tmp_path):
    (tmp_path / "s.toml").write_text("[hyperparameters]\nhidden_width = 5\ncontrast = 1")
    train(config="s.toml")
    train("further", init="run")
    assert [Run.open(run).model(2).join.out_channels for run in ("run", "further")] == [5, 5]
    for text, cause in {
        "hidden_width = 6": "hyperparameters.hidden_width = 5, not 6",
        "hidden = 6": r"s\.toml, the model motion has no hyperparameter 'hidden'. It has: embedding_width",
        "hidden_width = 'wide'": r"s\.toml, hyperparameters.hidden_width cannot be 'wide'",
        "stride = 6": "cannot be built for P2.*power of two",
    }.items():
        (tmp_path / "s.toml").write_text(f"[hyperparameters]\n{text}")
        with pytest.raises(f2f.F2FError, match=cause):
            train(config="s.toml")


@pytest.mark.parametrize(
    ("model", "old", "new", "cause"),
    [
        ("motoin", "", "", "'motoin'. There are motion, paper"),
        ("my_model:Net", "", "", "cannot be imported.*No module named 'my_model'"),
        ("my_models:net", "", "", "cannot be imported.*no attribute 'net'"),
        ("my_models:nn", "", "", "must name a subclass"),
        ("my_models:Net", "class Net", "clas Net", r"SyntaxError.*my_models\.py, line"),
        ("my_models:Net", "channels: int, ", "", "cannot be built for P2"),
        ("my_models:Net", "flatten(1, 2)", "flatten(0, 1)", r"Net failed .* at line \d+ of .*my_models\.py. Runtime"),
        ("my_models:Net", "past[:, -1] +", "past[:, :1] +", r"must return the next frame, of shape \(4, 16, 4, 8\)"),
    ],
)
def test_a_fault_in_a_model_is_named(tmp_path, model, old, new, cause):
    source = tmp_path / "my_models.py"
    assert old in source.read_text()
    source.write_text(source.read_text().replace(old, new))
    with pytest.raises(f2f.F2FError, match=cause):
        train(model=model)


def test_changed_code_is_noticed(tmp_path, videos, monkeypatch):
    def scores():
        sys.modules.pop("my_models", None)
        options = {"methods": "f2f", "horizons": "short", "out": "scores", "workers": 1}
        return f2f.evaluate("run", videos / "short.mp4", model="my_models:Net", **options).results["short"]["f2f"]

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    train(model="my_models:Net")
    source, first = tmp_path / "my_models.py", scores()
    source.write_text(source.read_text().replace("past[:, -1] +", "past[:, 0] +"))
    assert scores()["ap"] < first["ap"]
    source.write_text(source.read_text().replace("3, padding=1", "5, padding=2"))
    before = tree("run")
    with pytest.raises(f2f.F2FError, match="do not fit the model"):
        scores()
    with pytest.raises(f2f.F2FError, match=r"checkpoint\.safetensors does not fit the model"):
        train(model="my_models:Net", steps=3)
    assert [data for key, data in tree("run").items() if "safetensors" in key] == [
        data for key, data in before.items() if "safetensors" in key
    ]


@pytest.mark.slow
def test_ray_places_a_class_from_the_command_line_and_one_from_a_script(tmp_path, videos):
    report = cli_json("train", STORE, "--run", "run", "--model", "my_models:Net", "--steps", 4, "--workers", 4)
    assert len({own["worker"]["pid"] for own in report["levels"].values()}) == 4
    assert cli_json("evaluate", "run", videos / "day 1", "--model", "my_models:Net", "--workers", 2)["results"]
    refused = cli("evaluate", "run", videos / "day 1")
    assert (refused.returncode, "Traceback" in refused.stderr) == (1, False)

    call = f"\nimport f2f\nf2f.train({str(STORE)!r}, 'scripted', model=Net, steps=4, workers=4)"
    (tmp_path / "script.py").write_text(examples("extending.md")[0] + call)
    subprocess.run([sys.executable, "script.py"], check=True)
    torch.testing.assert_close(Run.open("scripted").weights(2), Run.open("run").weights(2))
    f2f.Forecaster.load("scripted", model="my_models:Net")
