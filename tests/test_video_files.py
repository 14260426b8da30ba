"""Videos as devices save them give the pixels of a clean file, or a message that names the cause."""

import resource
import struct
import zlib
from fractions import Fraction

import av
import numpy as np
import pytest
from support import RUN, cli, number_in, numbered, write_frames
from test_sources import only_source, pictures

import f2f

COLOURS = np.array([(0, 0, 0), (255, 255, 255), (200, 30, 40), (20, 190, 60), (30, 60, 210), (128, 128, 128)], np.uint8)


def write_bars(path, codec, pixel_format, matrix, full_range, size=(48, 96)):
    """Colour bars, converted by the standard's own equations and not by the library under test."""
    (red, blue), bits = (
        {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}[matrix],
        10 if "10" in pixel_format else 8,
    )
    rgb = COLOURS[np.arange(size[1]) * len(COLOURS) // size[1]] / 255
    luma = rgb @ [red, 1 - red - blue, blue]
    chroma = [(rgb[:, 2] - luma) / (2 - 2 * blue), (rgb[:, 0] - luma) / (2 - 2 * red)]
    levels = (
        [255 * luma, *(128 + 255 * c for c in chroma)]
        if full_range
        else [16 + 219 * luma, *(128 + 224 * c for c in chroma)]
    )
    frame = av.VideoFrame(size[1], size[0], pixel_format)
    for plane, row in zip(frame.planes, levels):
        values = (
            (row[:: 1 if plane.width == size[1] else 2] * 2 ** (bits - 8)).round().astype("u1" if bits == 8 else "<u2")
        )
        plane.update(values.tobytes().ljust(plane.line_size, b"\0") * plane.height)
    frame.colorspace, frame.color_range = matrix, 1 + full_range
    options = {"libx264": {"preset": "ultrafast"}, "libx265": {"preset": "ultrafast", "x265-params": "log-level=none"}}
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 30, {"crf": "4"} | options.get(codec, {}))
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *size, pixel_format
        encoder.colorspace, encoder.color_range = matrix, 1 + full_range
        for frame.pts in range(10):
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "matrix", "full_range", "size"),
    [
        ("a.mp4", "libx264", "yuv420p", 6, False, (48, 96)),
        ("a.mp4", "libx264", "yuv420p", 1, False, (192, 96)),
        ("a.mp4", "libx264", "yuv420p", 1, True, (48, 96)),
        ("a.mov", "libx265", "yuv420p", 1, False, (48, 96)),
        ("a.mp4", "libx265", "yuv420p10le", 9, False, (48, 96)),
        ("a.mkv", "libx265", "yuv420p10le", 1, True, (48, 96)),
        ("a.webm", "libvpx-vp9", "yuv420p", 1, True, (47, 97)),
        ("a.mp4", "libx264", "yuv444p", 1, False, (47, 97)),
        ("a.mp4", "libx264", "yuv420p", 1, False, (2160, 3840)),
    ],
)
def test_colours_are_the_same_in_every_coding(tmp_path, name, codec, pixel_format, matrix, full_range, size):
    source = only_source(write_bars(tmp_path / name, codec, pixel_format, matrix, full_range, size))
    (picture,) = pictures(source, slice(1, 2))
    assert (picture.shape[:2], max(source.scan().size)) == (size, min(max(size), 2048))
    centres = picture[size[0] // 2, ((np.arange(6) + 0.5) * size[1] / 6).astype(int)]
    assert np.abs(centres.astype(int) - COLOURS).max() <= 4


def test_audio_may_come_first(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as container:
        audio, video = container.add_stream("aac", 8000), container.add_stream("libx264", 30, width=128, height=64)
        sound = av.AudioFrame.from_ndarray(np.zeros((2, 8000), np.float32), "fltp")
        sound.rate, sound.pts, sound.time_base = 8000, 0, Fraction(1, 8000)
        container.mux([*audio.encode(sound), *audio.encode()])
        for number in range(14):
            container.mux(video.encode(av.VideoFrame.from_ndarray(numbered(number), "rgb24")))
        container.mux(video.encode())
    assert list(map(number_in, pictures(only_source(tmp_path / "a.mp4")))) == [0, 3, 6, 9, 12]


@pytest.mark.parametrize("claimed", [5, 999])
def test_a_wrong_frame_count_changes_nothing(tmp_path, claimed):
    path = write_frames(tmp_path / "a.avi", [numbered(n) for n in range(20)], codec="mpeg4")
    data = bytearray(path.read_bytes())
    for chunk, offset in ((b"avih", 24), (b"strh", 40)):
        struct.pack_into("<I", data, data.index(chunk) + offset, claimed)
    path.write_bytes(data)
    assert list(map(number_in, pictures(only_source(path)))) == list(range(0, 20, 3))


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.ts", "libx264"), ("a.avi", "mpeg4")]
)
def test_a_truncated_file_gives_only_whole_frames_at_their_own_indices_or_a_cause(tmp_path, name, codec):
    noise = np.random.default_rng(0).integers(40, size=(60, 64, 128, 3), dtype=np.uint8)
    path = write_frames(tmp_path / name, [numbered(n) ^ noise[n] for n in range(60)], codec=codec)
    every = only_source(path).sampling.model_copy(update={"frame_step": 1})
    whole, data = pictures(only_source(path, every)), path.read_bytes()
    for share in np.linspace(0.4, 0.9, 8):
        path.write_bytes(data[: int(share * len(data))])
        try:
            kept = pictures(only_source(path, every))
        except f2f.F2FError as error:
            assert "plays to its end" in str(error) or "too short" in str(error)
        else:
            assert np.array_equal(kept, whole[: len(kept)])


@pytest.mark.slow
def test_a_huge_frame_is_refused_under_a_memory_cap(tmp_path):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 9000, 9000, 16, 6, 0, 0, 0))
    for number in range(13):
        (tmp_path / f"{number}.png").write_bytes(
            b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"\0" * 99))
        )

    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))

    done = cli("predict", RUN, tmp_path, "--out", tmp_path / "out", preexec_fn=capped)
    assert done.returncode == 1
    assert "9000x9000, past the limit" in done.stderr
    assert "Traceback" not in done.stderr
