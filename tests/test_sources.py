import shutil
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image
from support import SHARED, needs_shared, number_in, numbered, write_frames

import f2f
from f2f.pipeline.sources.discovery import find_sources
from f2f.storage.records import Sampling

EVERY_THIRD = Sampling(frame_step=3, step_seconds=None)


def only_source(path, sampling=EVERY_THIRD):
    (source,), _ = find_sources(path, "train", sampling)
    return source


def pictures(source, refs=slice(None)):
    timeline = source.scan()
    return list(source.read(timeline.refs[refs], timeline))


def write_stills(folder, numbers, name="{}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        Image.fromarray(numbered(number)).save(folder / name.format(number))
    return folder


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("100% a'b?.mp4", "libx264"),
        ("a.mkv", "libx264"),
        ("a.ts", "libx264"),
        ("a.avi", "mpeg4"),
        ("a.mpg", "mpeg2video"),
        ("a.webm", "libvpx-vp9"),
        ("a.h264", "libx264"),
    ],
)
def test_frames_are_the_ones_their_indices_say_from_any_starting_point(tmp_path, name, codec):
    source = only_source(write_frames(tmp_path / name, [numbered(n) for n in range(100)], codec=codec))
    assert [ref.frame for ref in source.scan().refs] == list(range(0, 100, 3))
    for start in (0, 1, 4, 17, 33):
        assert list(map(number_in, pictures(source, slice(start, None)))) == list(range(3 * start, 100, 3))


@pytest.mark.parametrize(("rate", "step"), [(5, 1), (10, 2), (17, 3), (25, 4), (30, 5), (60, 10)])
def test_the_step_is_the_whole_number_of_frames_nearest_its_time(tmp_path, rate, step):
    path = write_frames(tmp_path / "a.mkv", [numbered(n) for n in range(45)], rate=rate)
    timeline = only_source(path, Sampling()).scan()
    assert [ref.frame for ref in timeline.refs] == list(range(0, 45, step))
    assert timeline.step_seconds == pytest.approx(step / rate, abs=1e-3)


def test_a_variable_rate_is_sampled_evenly_in_time(tmp_path):
    ticks = [tick for tick in range(90) if tick < 60 or tick % 5 in (0, 2)]
    path = write_frames(tmp_path / "a.mp4", list(map(numbered, ticks)), pts=ticks)
    assert list(map(number_in, pictures(only_source(path, Sampling())))) == list(range(0, 90, 5))


def test_rotation_and_pixel_shape_are_applied(tmp_path):
    sideways = [np.rot90(numbered(n), -1).copy() for n in range(12)]
    path = write_frames(tmp_path / "a.mp4", sideways, configure=lambda stream: stream.set_display_rotation(90))
    assert list(map(number_in, pictures(only_source(path)))) == [0, 3, 6, 9]

    def wide(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = write_frames(tmp_path / "b.mp4", [numbered(n) for n in range(12)], configure=wide)
    assert pictures(only_source(path))[0].shape == (64, 256, 3)


@needs_shared
@pytest.mark.parametrize("name", ["sideways movie.mov", "file_with_data_streams.mp4", "weird_aspect.small.mpg"])
def test_files_as_devices_save_them_read_the_same_from_any_point(name):
    source = only_source(SHARED / "oddities" / name)
    whole = pictures(source)
    assert np.array_equal(pictures(source, slice(-3, None)), whole[-3:])
    assert (whole[0].shape[0] > whole[0].shape[1]) == ("sideways" in name)


@needs_shared
@pytest.mark.parametrize("name", ["broken.mp4", "empty.flv"])
def test_broken_files_give_a_cause(name):
    with pytest.raises(f2f.F2FError, match=r"cannot be decoded|no video stream|no frames"):
        only_source(SHARED / "oddities" / name).scan()


def test_a_playlist_cannot_make_f2f_open_other_files(tmp_path, videos):
    shutil.copy(videos / "long.mp4", tmp_path / "private.mp4")
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    with pytest.raises(f2f.F2FError, match="cannot be decoded"):
        only_source(tmp_path / "a.mp4").scan()


def test_stills_are_ordered_by_number_and_litter_is_ignored(tmp_path):
    folder = write_stills(tmp_path / "walk", range(1, 14), "cam2_{}.JPG")
    for litter in (".DS_Store", "._cam2_1.JPG", "notes.txt", "cover.png"):
        (folder / litter).write_text("x")
    source = only_source(folder, Sampling())
    assert (source.name, source.scan().step_seconds) == ("walk", None)
    assert list(map(number_in, pictures(source))) == [1, 4, 7, 10, 13]


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "I;16", "turned"])
def test_every_kind_of_still_gives_the_same_pixels(tmp_path, mode):
    grey = np.tile(np.arange(0, 256, 4, dtype=np.uint8), (32, 1))
    image, exif = Image.fromarray(grey), Image.Exif()
    if mode == "I;16":
        image = Image.fromarray(grey.astype(np.uint16) * 257)
    elif mode == "turned":
        image, exif[0x0112] = image.rotate(180), 3
    else:
        image = image.convert(mode)
    for number in range(10):
        image.save(tmp_path / f"{number}.png", exif=exif)
    assert np.array_equal(pictures(only_source(tmp_path))[0], np.dstack([grey] * 3))


def test_a_gap_or_a_change_of_size_is_named(tmp_path):
    source = only_source(write_stills(tmp_path / "gap", {*range(13), *range(40, 50)} - {5}))
    assert list(map(number_in, pictures(source))) == [0, 3, 6, 9, 12, 40, 43, 46, 49]
    assert source.scan().notes == ("It is split at a long gap before 40.png.",)
    Image.fromarray(numbered(6)).resize((64, 16)).save(write_stills(tmp_path / "size", range(14)) / "6.png")
    source = only_source(tmp_path / "size")
    assert [number_in(frame[20:44]) for frame in pictures(source)] == [0, 3, 6, 9, 12]
    assert "size changes at 6.png, 9.png" in source.scan().notes[0]


def test_clips_are_named_by_their_path_below_the_folder(videos):
    assert [source.name for source in find_sources(videos, "", EVERY_THIRD)[0]] == ["long", "short", "day 1/café"]
    assert only_source(videos / "day 1/café.mp4").name == "café"


@pytest.mark.parametrize(
    "below", ["", "leftImg8bit_sequence", "leftImg8bit_sequence/val", "leftImg8bit_sequence/val/f"]
)
def test_cityscapes_sequences_that_share_a_number_stay_apart(tmp_path, below):
    write_stills(tmp_path / "leftImg8bit_sequence/val/f", range(100, 160), "f_000001_{:06d}_leftImg8bit.png")
    sources, _ = find_sources(tmp_path / below, "val", Sampling())
    assert [source.name for source in sources] == ["f/f_000001_000119", "f/f_000001_000149"]
    assert [ref.frame for ref in sources[1].scan().refs] == [1, 4, 7, 10, 13, 16, 19]
    assert list(map(number_in, pictures(sources[1]))) == list(range(131, 150, 3))


def test_cityscapes_without_its_video_names_the_download(tmp_path):
    write_stills(tmp_path / "leftImg8bit/train/f", [19], "f_000001_{:06d}_leftImg8bit.png")
    with pytest.raises(f2f.F2FError, match=r"leftImg8bit_sequence_trainvaltest\.zip"):
        find_sources(tmp_path, "train", Sampling())
