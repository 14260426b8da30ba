"""Video and frames as phones, recorders and data sets save them."""

import json
import shutil
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image
from support import RUN, SHARED, cli, drive, needs_shared, number_in, numbered, tree, write_frames
from test_sources import only_source, pictures, write_stills

import f2f
from f2f.pipeline.sources import pictures as conversions
from f2f.pipeline.sources.discovery import find_sources
from f2f.pipeline.sources.timeline import Clock, Frames
from f2f.storage.records import Sampling

EVERY = Sampling(frame_step=1, step_seconds=None)
EVERYDAY = SHARED / "oddities/everyday"
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])


def write_hdr(path, light, transfer):
    """`light` is linear BT.709, with 1 for a white card at 203 nits. The curves are those of ITU-R BT.2100."""
    nits = 203 * light @ TO_BT2020.T
    if transfer == 16:
        power = (nits / 1e4) ** (2610 / 16384)
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = nits / 1e3 * (nits @ [0.2627, 0.678, 0.0593] / 1e3 + 1e-9)[..., None] ** (-0.2 / 1.2)
        signal = np.where(scene < 1 / 12, np.sqrt(3 * scene), 0.178833 * np.log(abs(12 * scene - 0.284669)) + 0.559911)
    frame = av.VideoFrame.from_ndarray((65535 * signal.clip(0, 1)).round().astype("u2"), "rgb48le")
    frame = frame.reformat(format="yuv444p10le", dst_colorspace=9, dst_color_range=1)
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 30)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *light.shape[:2], "yuv444p10le"
        for tagged in (frame, encoder):
            tagged.colorspace, tagged.color_primaries, tagged.color_trc, tagged.color_range = 9, 9, transfer, 1
        for frame.pts in range(15):
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("transfer", [16, 18])
def test_hdr_is_tone_mapped_and_its_highlights_are_not_clipped(tmp_path, transfer):
    (plain,) = drive(0, 1)
    light = (plain / 255) ** 2.4
    light[:8, :32] = np.repeat([1, 1.6, 2.5, 4.9], 8)[:, None]
    shown = pictures(only_source(write_hdr(tmp_path / "a.mkv", light, transfer)))[1].astype(int)
    assert np.abs(shown - plain)[8:].mean() < 5
    assert (np.diff(shown[4, 4:32:8, 1]) > 0).all()


def test_a_clip_that_was_misread_is_put_right_by_extracting_again(store, tmp_path, monkeypatch):
    video = write_hdr(tmp_path / "a.mkv", (drive(0, 1)[0] / 255) ** 2.4, 18)
    f2f.extract(video, tmp_path / "right", like=store, frame_step=3, workers=1)
    with monkeypatch.context() as patch:
        patch.setattr(conversions, "is_hdr", lambda _: False)
        f2f.extract(video, tmp_path / "s", like=store, frame_step=3, workers=1)
    as_format_1(tmp_path / "s", "a")
    assert f2f.extract(video, tmp_path / "s", workers=1).frames == 5
    assert tree(tmp_path / "s") == tree(tmp_path / "right")


def as_format_1(store, name):
    record = f2f.FeatureStore.open(store).record(name)
    blocks = tuple(block.model_copy(update={"cuts": None, "agreement": None}) for block in record.blocks)
    old = record.model_copy(update={"blocks": blocks, "file_names": None})
    (store / f"index/{name}.json").write_text(json.dumps(old.sealed()))


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("flip", [None, "hflip", "vflip"])
def test_every_display_matrix_is_applied(tmp_path, degrees, flip):
    stored = drive(0, 1)[0][32:96, 64:192].copy()
    options = {flip: True} if flip else {}
    path = write_frames(
        tmp_path / "a.mp4", [stored] * 12, configure=lambda s: s.set_display_rotation(degrees, **options)
    )
    expected = np.flip(np.rot90(stored, degrees // 90), {None: (), "hflip": 1, "vflip": 0}[flip])
    assert np.abs(pictures(only_source(path))[1].astype(int) - expected).mean() < 8


def write_raw(path, kind, codec, **options):
    def configure(stream):
        stream.codec_context.pix_fmt = {"mjpeg": "yuvj420p", "gif": "rgb8"}.get(codec, "yuv420p")

    frames = list(map(numbered, range(30)))
    return write_frames(
        path.with_suffix(kind), frames, codec=codec, rate=10, configure=configure, options=options
    ).rename(path)


@pytest.mark.parametrize(
    ("kind", "codec", "options", "timed"),
    [
        (".h264", "libx264", {}, True),
        (".hevc", "libx265", {"x265-params": "log-level=none"}, True),
        (".hevc", "libx265", {"x265-params": "log-level=none:vui-timing-info=0"}, False),
        (".mjpeg", "mjpeg", {}, False),
    ],
)
def test_a_bare_stream_has_its_own_rate_or_the_given_one_or_none(tmp_path, kind, codec, options, timed):
    path = write_raw(tmp_path / f"a{kind}", kind, codec, **options)
    plain, given = (find_sources(path, "", Sampling(), fps)[0][0].scan() for fps in (None, 30))
    assert (plain.step, plain.step_seconds) == ((2, 0.2) if timed else (3, None))
    assert (given.step, given.step_seconds) == ((2, 0.2) if timed else (5, 0.1667))
    assert any("--fps" in note for note in plain.notes) != timed


def test_a_store_remembers_the_rate_that_was_given(store, tmp_path):
    path = write_raw(tmp_path / "a.mjpeg", ".mjpeg", "mjpeg")
    f2f.extract(path, tmp_path / "s", like=store, fps=30, workers=1)
    before = tree(tmp_path / "s")
    next((tmp_path / "s").glob("clips/*/p2/c.*")).unlink()
    f2f.extract(path, tmp_path / "s", workers=1)
    assert tree(tmp_path / "s") == before
    assert f2f.extract(path, tmp_path / "s", fps=12, workers=1).frames == 15
    assert f2f.predict(RUN, path, tmp_path, fps=10).horizon_seconds == 0.5


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("lost", [11, 22, 23])
def test_a_damaged_frame_is_named_and_the_others_keep_their_indices(tmp_path, name, lost):
    path = write_frames(
        tmp_path / name, list(map(numbered, range(48))), options={"x264-params": "bframes=0:ref=1:keyint=1"}
    )
    with av.open(path) as container:
        packet = [bytes(packet) for packet in container.demux(video=0)][lost]
    path.write_bytes(path.read_bytes().replace(packet, b"\xff" * len(packet)))
    source = only_source(path, EVERY)
    assert source.scan().notes[0] == f"Left out as damaged: frame {lost}."
    assert [ref.frame for ref in source.scan().refs] == list(map(number_in, pictures(source)))
    assert len(source.scan().refs) == 47
    assert f2f.predict(RUN, path, tmp_path, horizon="short").frames > 0


def test_a_damaged_image_gives_way_to_its_neighbour(tmp_path):
    for suffix in ("png", "jpg"):
        folder = write_stills(tmp_path / suffix, range(14), "{}." + suffix)
        (folder / f"6.{suffix}").write_bytes((folder / f"6.{suffix}").read_bytes()[:-40])
        assert list(map(number_in, pictures(only_source(folder)))) == [0, 3, 5, 9, 12]
        assert only_source(folder).scan().notes == (f"Left out as damaged: 6.{suffix}.",)


def test_a_size_that_changes_part_way_is_fitted_and_named(tmp_path):
    frames = [numbered(n) if n < 20 else numbered(n)[::2, ::2].copy() for n in range(30)]
    parts = [
        write_frames(tmp_path / f"{n}.h264", part).read_bytes() for n, part in enumerate([frames[:20], frames[20:]])
    ]
    (tmp_path / "both.h264").write_bytes(b"".join(parts))
    source = only_source(tmp_path / "both.h264")
    assert [(number_in(x), x.shape[:2]) for x in pictures(source)] == [(n, (64, 128)) for n in range(0, 30, 3)]
    assert "size changes at frame 20" in source.scan().notes[0]


@pytest.mark.slow
def test_whatever_ffmpeg_plays_is_a_clip_and_all_else_is_named(store, videos, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    write_raw(folder / "a.gif", ".gif", "gif")
    write_raw(folder / "b.264", ".h264", "libx264")
    shutil.copy(videos / "short.mp4", folder / "c.lrv")
    others = {"notes.nfo": b"some text\n" * 999, "1.png": b"", ".hidden.mp4": b"", "data.bin": bytes(4000)}
    for name, data in others.items():
        (folder / name).write_bytes(data)
    done = cli("extract", folder, "--store", tmp_path / "s", "--like", store, "--workers", 1)
    assert (done.returncode, f2f.FeatureStore.open(tmp_path / "s").clips) == (0, ["a", "b", "c"])
    assert ", ".join(sorted(others)) in done.stderr


NAMINGS = {
    "seconds": lambda t: str(round(1700000000.8 + t, 2)),
    "from zero": lambda t: f"t_{t:g}.0" if t % 1 == 0 else f"t_{t:g}",
    "milliseconds": lambda t: f"cam0_{1700000000000 + round(1e3 * t)}",
    "nanoseconds": lambda t: f"n1-2026-03-01-10-00-00+0100__FRONT__{1700000000 * 10**9 + round(1e3 * t) * 10**6}",
    "two fields": lambda t: f"{1700000000 + t:.6f}".replace(".", "_"),
    "clock": lambda t: f"2026-03-01_10-{int(58 + t) // 60:02d}-{(58 + t) % 60:06.3f}",
    "compact clock": lambda t: f"IMG_20260301_10{int(58 + t) // 60:02d}{(58 + t) % 60:06.3f}".replace(".", "_"),
}


@pytest.mark.parametrize("naming", NAMINGS)
def test_frames_named_by_time_are_sampled_evenly_and_split_at_a_long_gap(tmp_path, naming):
    ticks = [tick for tick in range(200) if tick < 40 or (tick < 70 and tick % 4 != 1) or tick >= 175]
    for tick in ticks:
        Image.fromarray(numbered(tick)).save(tmp_path / f"{NAMINGS[naming](tick / 25)}.png")
    source = only_source(tmp_path, Sampling())
    timeline = source.scan()
    assert list(map(number_in, pictures(source))) == [*range(0, 70, 4), *range(175, 200, 4)]
    assert (timeline.step_seconds, timeline.after_gaps(timeline.refs).index(True)) == (0.16, 18)


@pytest.mark.parametrize("name", ["20260301_100000_{:03d}.png", "cam1.{:04d}.png", "{:010d}.png", "1700000000_f{}.png"])
def test_a_counter_is_not_taken_for_a_time(tmp_path, name):
    timeline = only_source(write_stills(tmp_path, range(14), name), Sampling()).scan()
    assert (timeline.step, timeline.step_seconds) == (3, None)


def test_two_images_with_one_number_are_refused(tmp_path):
    write_stills(write_stills(tmp_path, range(14), "left_{}.png"), range(14), "right_{}.png")
    with pytest.raises(f2f.F2FError, match=r"left_0\.png and right_0\.png have the same frame number"):
        only_source(tmp_path).scan()


def test_no_command_forecasts_across_a_gap_in_time(store, tmp_path):
    (tmp_path / "a").mkdir()
    for number, frame in enumerate(drive(0, 12, rate=6)):
        Image.fromarray(frame).save(tmp_path / f"a/{1700000000 + number / 6 + 60 * (number >= 6):.3f}.png")
    f2f.extract(tmp_path / "a", tmp_path / "s", like=store, workers=1)
    assert f2f.FeatureStore.open(tmp_path / "s").record("a").shots == [range(6), range(6, 12)]
    assert f2f.predict(RUN, tmp_path / "a", tmp_path / "out", horizon="short").frames == 2 + 3
    report = f2f.evaluate(RUN, tmp_path / "a", methods="copy", horizons="short", workers=1)
    assert report.horizons["short"]["windows"] == 2 + 2


@pytest.mark.parametrize("seed", range(10))
def test_every_labelled_frame_ends_one_window_that_is_even_in_time(seed):
    random = np.random.default_rng(seed)
    times, targets = random.uniform(0.02, 0.06, 200).cumsum(), set(random.integers(200, size=60).tolist())
    frames, served = Frames(Clock.of(times, in_seconds=True), Sampling()), []
    for refs, positions in frames.sequences(targets):
        served += [refs[at].frame for at in positions]
        assert np.diff(times[[ref.frame for ref in refs]]) == pytest.approx(frames.step / frames.clock.rate, abs=0.06)
    assert sorted(served) == sorted(targets)


def test_a_mot_sequence_has_its_name_and_rate_and_replaces_its_misnamed_clip(store, tmp_path):
    frames = write_stills(tmp_path / "train/SEQ-02/img1", range(1, 25), "{:06d}.png")
    f2f.extract(tmp_path / "train", tmp_path / "s", like=store, workers=1)
    (frames.parent / "seqinfo.ini").write_text("\ufeff[Sequence]\r\nname=SEQ-02\r\nimDir=img1\r\nframeRate=30\r\n")
    names = [only_source(path, Sampling()).name for path in (frames, frames.parent, tmp_path / "train")]
    assert (names, only_source(frames, Sampling()).scan().step) == (["SEQ-02"] * 3, 5)
    f2f.extract(tmp_path / "train", tmp_path / "s", workers=1)
    assert (f2f.FeatureStore.open(tmp_path / "s").clips, f2f.store.verify(tmp_path / "s").ok) == (["SEQ-02"], True)


@pytest.mark.parametrize("name", ["{}.png", "{}.tiff"])
@pytest.mark.parametrize(("bits", "colour"), [(10, False), (12, False), (12, True), (16, True)])
def test_fewer_bits_in_a_16_bit_file_give_the_8_bit_picture(tmp_path, name, bits, colour):
    frames = [frame if colour else frame[..., 1:2] for frame in drive(0, 10)]
    for number, frame in enumerate(frames):
        cv2.imwrite(str(tmp_path / name.format(number)), frame[..., ::-1].astype(np.uint16) << bits - 8)
    assert (np.array(pictures(only_source(tmp_path))) == frames[::3]).all()


def test_thermal_frames_are_stretched_alike_throughout_the_clip(tmp_path):
    frames = [(7000 + 5 * frame[..., 1].astype(np.uint16) + 30 * n) for n, frame in enumerate(drive(0, 1) * 10)]
    for number, frame in enumerate(frames):
        frame[0, 0] = 65535  # a hot pixel
        Image.fromarray(frame).save(tmp_path / f"{number}.png")
    with av.open(tmp_path.parent / "thermal.mkv", "w") as container:
        stream = container.add_stream("ffv1", Fraction(9), width=256, height=128, pix_fmt="gray16le")
        container.mux([packet for x in frames for packet in stream.encode(av.VideoFrame.from_ndarray(x, "gray16le"))])
    for path in (tmp_path, tmp_path.parent / "thermal.mkv"):
        shown = pictures(only_source(path))
        assert np.percentile(shown, 99) - np.percentile(shown, 1) > 200
        assert (np.diff([frame.mean() for frame in shown]) > 10).all()  # the scene warms up


@needs_shared
def test_the_everyday_examples():
    def read(name):
        source = only_source(EVERYDAY / name, Sampling())
        return source.scan(), np.array(pictures(source), int)

    _, plain = read("videos/plain.mp4")
    for name, error in (("hlg.mov", 6), ("mirror-flag.mp4", 4), ("one-bad-frame.mp4", 2), ("size-changes.ts", 8)):
        assert np.abs(read(f"videos/{name}")[1] - plain).mean() < error, name
    assert read("videos/one-bad-frame.mp4")[0].damaged == (44,)
    steps = {"videos/ten-fps.h264": 0.2, "frames/seconds": 0.16, "frames/uneven-times": 0.1667, "frames/SEQ-02": 0.1667}
    assert {name: read(name)[0].step_seconds for name in steps} == steps
    assert read("frames/twelve-bits")[0].levels == (0, 4096)
