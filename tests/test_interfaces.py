"""The command line, make, the wheel and the demo."""

import inspect
import json
import os
import shutil
import subprocess
import sys

import pytest
import typer.main
from support import DETECTOR, ROOT, cli, needs, offline
from typer.testing import CliRunner

import f2f
from f2f.cli import app

COMMANDS = dict(typer.main.get_command(app).commands)
for group in ("store", "baseline", "head"):
    COMMANDS |= {f"{group} {name}": command for name, command in COMMANDS.pop(group).commands.items()}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_json_and_a_function_with_the_same_options(name):
    assert f"Example: f2f {name}" in CliRunner().invoke(app, [*name.split(), "--help"]).output
    function = getattr(
        getattr(f2f, name.split()[0]) if " " in name else f2f, name.split()[-1].replace("import", "import_")
    )
    assert {parameter.name for parameter in COMMANDS[name].params} == {
        *inspect.signature(function).parameters,
        "as_json",
    }


def test_help_and_store_info_do_not_load_torch(store):
    script = f"import sys, f2f.cli; f2f.store.info({str(store)!r}); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_extract_with_nothing_to_do_loads_neither_torchvision_nor_ray(own_store, videos):
    call = f"f2f.extract({str(videos)!r}, {str(own_store)!r})"
    script = f"import sys, f2f; {call}; sys.exit(bool({{'torchvision', 'ray'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_an_error_is_a_message_an_exit_code_and_still_one_json_object(videos, tmp_path):
    done = cli("extract", videos, "--store", tmp_path / "s", "--detector", tmp_path / "[bold]gone.pth", "--json")
    assert done.returncode == 1
    assert done.stderr == f"Error: {json.loads(done.stdout)['error']}\n"
    assert "[bold]gone.pth does not exist" in done.stderr
    assert not (tmp_path / "s").exists()


@pytest.mark.slow
@needs("make")
def test_make_passes_awkward_paths_whole(videos, tmp_path):
    folder = tmp_path / """it's "100%" $HOME é?"""
    shutil.copytree(videos / "day 1", folder / "in")
    make = ["make", "-C", ROOT, f"BIN={sys.prefix}/bin", "INSTALLED=", f"STORE={folder}/s"]
    subprocess.run(
        [*make, "extract-features", f"VIDEOS={folder}/in", f"DETECTOR={DETECTOR}", "ARGS=--frame-step 6 --workers 1"],
        check=True,
    )
    subprocess.run([*make, "train", f"RUN={folder}/run", "ARGS=--steps 1 --workers 1 --levels p5"], check=True)
    assert f2f.FeatureStore.open(folder / "s").frames("café")[:2] == [0, 6]
    assert (folder / "run/p5.safetensors").exists()


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a clone")
def test_pip_installs_it_from_git_with_its_linked_packages_and_data(tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path]
    subprocess.run([*install, f"git+{ROOT.as_uri()}"], check=True)
    for name in ("storage/store.py", "trainer/recipes/cityscapes.toml", "evaluation/templates/report.html"):
        assert (tmp_path / "f2f" / name).resolve().is_relative_to(tmp_path)
        assert (tmp_path / "f2f" / name).is_file()


@pytest.mark.slow
@needs("unshare", "ip")
def test_the_demo_runs_offline_from_a_wheel_beside_a_users_own_modules(tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", symlinks=True, ignore=shutil.ignore_patterns(".*", "out", "*.egg-info")
    )
    subprocess.run(
        [sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source], check=True, capture_output=True
    )
    shutil.unpack_archive(next(tmp_path.glob("dist/*.whl")), tmp_path / "installed", "zip")
    assert sorted(path.name.split("-")[0] for path in (tmp_path / "installed").iterdir()) == ["f2f", "f2f"]
    home = tmp_path / "project"
    home.mkdir()
    for name in ("trainer", "pipeline", "storage"):
        (home / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    options = {"cwd": home, "env": os.environ | {"PYTHONPATH": str(tmp_path / "installed")}}
    assert b"/installed/" in subprocess.check_output(
        [sys.executable, "-c", "import f2f; print(f2f.__file__)"], **options
    )
    done = cli("demo", "--json", prefix=offline(), **options)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    for scores in report["evaluation"]["results"].values():
        assert scores["oracle"]["ap50"] >= 80
        assert scores["f2f"]["ap50"] > scores["copy"]["ap50"]
    assert (home / "out/demo-small/evaluation/report.html").samefile(report["evaluation"]["page"])
    assert (home / "out/demo-small/forecast/forecast.mp4").samefile(report["forecast"]["video"])
