"""Nothing that a user made, or that another job made, is replaced without `--overwrite`."""

import json
import pickle
import shutil
from functools import partial
from pathlib import Path

import pytest
from support import DETECTOR, FIXTURES, RUN, cli, drive, needs, start_cli, tree, wait_for, write_frames

import f2f
from f2f.core.files import replacing, sole_writer

COMMANDS = {
    "predict": (partial(f2f.predict, horizon="short"), "forecast.json", "forecast.mp4"),
    "evaluate": (partial(f2f.evaluate, methods="copy", horizons="short", workers=1), "scores.json", "report.html"),
}


@pytest.fixture(params=COMMANDS)
def command(request):
    """A function of the run, the video and `out`, and the two files that it writes."""
    function, *names = COMMANDS[request.param]
    return lambda run, video, out, **options: function(run, video, out=out, **options), *names


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return [write_frames(tmp_path_factory.mktemp("clip") / "a.mp4", drive(seed, 13), rate=17) for seed in (1, 2)]


def test_a_users_own_file_or_an_edited_result_is_kept(command, clips, tmp_path):
    write, *names = command
    for name in names:
        (tmp_path / name).write_text("mine")
        before = tree(tmp_path)
        with pytest.raises(f2f.F2FError, match=f"{name} exists.*--overwrite"):
            write(RUN, clips[0], tmp_path)
        assert tree(tmp_path) == before
        write(RUN, clips[0], tmp_path, overwrite=True)
        assert (tmp_path / name).read_bytes() != b"mine"


def test_only_the_same_run_and_clips_replace_results_and_results_name_their_run(command, clips, tmp_path):
    (write, data, _), out = command, tmp_path / "out"
    write(RUN, clips[0], out)
    content, before = json.loads((out / data).read_text()), tree(out)
    assert content.get("info", content)["run"] == str(RUN)
    f2f.train(FIXTURES / "store-v1", tmp_path / "other", steps=1, workers=1)
    for run, clip, cause in (
        (tmp_path / "other", clips[0], "of another run .*run-v3"),
        (RUN, clips[1], "for other video"),
    ):
        with pytest.raises(f2f.F2FError, match=f"{cause}.*--overwrite"):
            write(run, clip, out)
    assert tree(out) == before
    moved = write(shutil.copytree(RUN, tmp_path / "moved"), shutil.copy(clips[0], tmp_path / "b.mp4"), out)
    assert moved.run == str(tmp_path / "moved")


@pytest.mark.slow
def test_a_run_that_trained_further_is_the_same_run_and_its_twin_elsewhere_is_not(clips, tmp_path):
    predict, store = COMMANDS["predict"][0], FIXTURES / "store-v1"
    for name, steps in (("run", 1), ("twin", 2)):
        f2f.train(store, tmp_path / name, steps=steps, workers=1)
    first = predict(tmp_path / "run", clips[0], tmp_path / "out")
    with pytest.raises(f2f.F2FError, match="another run"):
        predict(tmp_path / "twin", clips[0], tmp_path / "out")
    f2f.train(store, tmp_path / "run", steps=3, retrain=True, workers=1)
    assert predict(tmp_path / "run", clips[0], tmp_path / "out").run_weights != first.run_weights


def test_a_running_predict_keeps_others_out_and_a_killed_one_leaves_nothing_behind(videos, clips, tmp_path):
    process = start_cli("predict", RUN, videos / "day 1/café.mp4", "--out", tmp_path)
    wait_for(lambda: any(path.stat().st_size for path in tmp_path.glob(".unfinished*")), process)
    process.suspend()
    try:
        with pytest.raises(f2f.F2FError, match="Another f2f process"):
            f2f.predict(RUN, videos / "day 1/café.mp4", tmp_path)
    finally:
        process.kill()
        process.communicate()
    assert list(tmp_path.glob(".*.partial"))
    with pytest.raises(f2f.F2FError, match=r"unfinished work for other video.*--overwrite"):
        f2f.predict(RUN, clips[0], tmp_path)
    f2f.predict(RUN, videos / "day 1/café.mp4", tmp_path)
    assert sorted(tree(tmp_path)) == [".f2f-predict.json", "forecast.json", "forecast.mp4"]


def test_a_files_sole_writer_clears_its_leavings_and_no_others(tmp_path):
    writers = [replacing(tmp_path / name) for name in "ab"]  # never left, as if killed
    partials = [writer.__enter__() for writer in writers]
    for path in partials:
        path.touch()
    with sole_writer(tmp_path / "a"), pytest.raises(f2f.F2FError, match="Another f2f process"):
        f2f.store.export(FIXTURES / "store-v1", tmp_path / "a")
    assert list(tmp_path.iterdir()) == partials[1:]


@pytest.mark.slow
@needs("unshare")
@pytest.mark.parametrize(
    ("arguments", "kilobytes"),
    [
        (("predict", RUN, "VIDEO", "--out", "full/out"), 120),
        (("predict", RUN, "VIDEO", "--out", "full/out"), 260),
        (("evaluate", RUN, "VIDEO", "--out", "full/out", "--workers", 1), 100),
        (("store", "export", FIXTURES / "store-v1", "full/s.h5"), 100),
        (("store", "export", FIXTURES / "store-v1", "full/s.h5"), 1900),
        (("demo", "--out", "full/demo"), 100),
    ],
)
def test_a_full_disk_is_a_message_and_leaves_no_half_written_file(videos, tmp_path, arguments, kilobytes):
    (tmp_path / "full").mkdir()
    script = f'mount -t tmpfs -o size={kilobytes}k none full && "$@"; code=$?; find full -name "*.partial"; exit $code'
    arguments = [videos / "day 1/café.mp4" if argument == "VIDEO" else argument for argument in arguments]
    done = cli(*arguments, prefix=["unshare", "-rnm", "sh", "-c", script, "-"], cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "No space left" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    "url", ["s3://b/x", Path("s3://b/x"), "gs://b/x", "https://me:secret@127.0.0.1/x", "file:///x"]
)
def test_a_url_is_refused_wherever_a_local_path_is_needed(url, clips, world, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = f"{url}.safetensors"
    calls = [
        lambda: f2f.predict(RUN, clips[0], url),
        lambda: f2f.predict(RUN, url, "out"),
        lambda: f2f.predict(url, clips[0], "out"),
        lambda: f2f.evaluate(RUN, clips[0], out=url),
        lambda: f2f.evaluate(RUN, clips[0], truth=url),
        lambda: f2f.export(RUN, world, url),
        lambda: f2f.train(store, url),
        lambda: f2f.finetune(world, weights),
        lambda: f2f.head.train(store, "tree-cut", weights),
        lambda: f2f.store.export(store, url),
        lambda: f2f.extract(clips[0], "s", detector=weights),
        lambda: f2f.demo(url),
        lambda: f2f.reproduce(world, url),
    ]
    if url != "s3://b/x":
        calls.append(lambda: f2f.extract(clips[0], url, detector=DETECTOR))
    for call in calls:
        with pytest.raises(f2f.F2FError, match="is a URL") as raised:
            call()
        assert "secret" not in str(raised.value)
    assert not list(tmp_path.iterdir())


def test_every_error_crosses_between_processes(clips, tmp_path):
    with pytest.raises(f2f.SkippedError) as raised:
        f2f.evaluate(RUN, [clips[0], tmp_path / "gone.mp4"], methods="copy", horizons="short", workers=1)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy), copy.report) == (f2f.SkippedError, str(raised.value), raised.value.report)
    for kind in set(f2f.F2FError.__subclasses__()) - {f2f.SkippedError}:
        assert str(pickle.loads(pickle.dumps(kind("why")))) == "why"
