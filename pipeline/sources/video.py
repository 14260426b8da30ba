"""Video files. Headers lie about frame counts and seeking lands on key frames, so frames are counted by decoding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from f2f.pipeline.sources.sizes import check_size, network_size, resized
from f2f.pipeline.sources.source import Pick, Source, Timeline, step_frames
from f2f.storage.errors import F2FError

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

_SUFFIXES = "3gp asf avi flv h264 h265 hevc m2ts m4v mjpeg mkv mov mp4 mpeg mpg mts mxf ogv ts vob webm wmv y4m"
SUFFIXES = frozenset(f".{suffix}" for suffix in _SUFFIXES.split())
_REMEDY = "Check that it plays to its end; `ffmpeg -i` can often rewrite what is left of it."
_REWIND_SECONDS = (0, 2, 20)
_REORDERED = 4
"""How far from its place in a file an encoder usually stores a frame."""
_EXACT_TIMESTAMPS = ("mov", "matroska", "mpegts", "avi", "flv")
"""Containers in which a frame has the same timestamp whether it is reached by seeking or from the start."""


class Video(Source):
    @property
    def files(self) -> Sequence[Path]:
        return [self.path]

    def _scan(self) -> Timeline:
        with self._open() as (container, stream):
            decoder = stream.codec_context
            check_size((decoder.height or 1, decoder.width or 1))  # refuse before decoding
            decoder.thread_type = "SLICE"  # threads that take whole frames can lose the mark of a damaged one
            frames = container.decode(stream)
            first = next(frames, None)
            if first is None:
                raise F2FError(f"It holds no frames. {_REMEDY}")
            height, width = _upright(first, stream).shape[:2]
            stamps = _before_the_cut([(frame.pts, frame.is_corrupt) for frame in chain([first], frames)])
            rate, tick = float(stream.average_rate or stream.guessed_rate or 0), float(stream.time_base or 0)
            exact = container.format.name.startswith(_EXACT_TIMESTAMPS)
        known = [pts for pts in stamps if pts is not None]
        timed = len(known) == len(stamps) > 1 and all(a < b for a, b in pairwise(known))
        if timed:
            times = (np.array(known) - known[0]) * tick
            rate = _usual_rate(times)
        step = step_frames(self.sampling, rate)
        chosen: Sequence[int] = range(0, len(stamps), step)
        if timed and self.sampling.step_seconds:
            chosen = _evenly_in_time(times, step / rate, chosen)
        return Timeline(
            picks=tuple(Pick(index, stamps[index] if timed and exact else None) for index in chosen),
            source_frames=len(stamps),
            source_size=(height, width),
            size=network_size((height, width), self.sampling),
            step=step,
            step_seconds=round(step / rate, 4) if rate else None,
            random_access=timed and exact,
        )

    def _read(self, picks: Sequence[Pick]) -> Iterator[np.ndarray]:
        frames = enumerate(self._frames(picks[0]))
        for pick in picks:
            found = next((pair for at, pair in frames if _is(pick, at, pair[0])), None)
            if found is None:
                raise F2FError(f"Frame {pick.frame} is no longer there. If the file was changing, run this again.")
            yield _upright(*found)

    def _frames(self, first: Pick) -> Iterator[tuple[VideoFrame, VideoStream]]:
        """Frames from a key frame at or before `first`; from the very start, if it has no timestamp."""
        for rewind in _REWIND_SECONDS if first.frame and first.pts is not None else ():
            with self._open() as (container, stream):
                assert first.pts is not None and stream.time_base
                container.seek(first.pts - round(rewind / stream.time_base), stream=stream)
                frames = container.decode(stream)
                key = next((frame for frame in frames if frame.key_frame), None)
                if key is not None and key.pts is not None and key.pts <= first.pts:
                    yield from ((frame, stream) for frame in chain([key], frames))
                    return
        with self._open() as (container, stream):
            yield from ((frame, stream) for frame in container.decode(stream))

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        import av

        try:
            # Through a file object and with no protocols, so neither a name nor a playlist can open anything else.
            with self.path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
                cover = av.stream.Disposition.attached_pic
                stream = next((stream for stream in container.streams.video if not stream.disposition & cover), None)
                if stream is None or stream.codec_context is None:
                    raise F2FError("It has no video stream that can be decoded. Pass a video file.")
                stream.codec_context.thread_type = "AUTO"
                yield container, stream
        except av.FFmpegError as error:
            raise F2FError(f"It cannot be decoded as video ({error.strerror}). {_REMEDY}") from error


def _before_the_cut(frames: Sequence[tuple[int | None, bool]]) -> list[int | None]:
    """From (timestamp, damaged), the timestamps. A file that was cut off ends in a damaged frame, or skips some."""
    stamps, tail = [pts for pts, _ in frames], range(max(len(frames) - _REORDERED, 1), len(frames))
    gaps = np.diff(np.array(stamps, float))
    steady = len(gaps) > 2 * _REORDERED and gaps[:-_REORDERED].max() < 1.25 * gaps[:-_REORDERED].min()
    return stamps[: next((at for at in tail if frames[at][1] or (steady and gaps[at - 1] > 1.5 * gaps[0])), None)]


def _is(pick: Pick, position: int, frame: VideoFrame) -> bool:
    return position == pick.frame if pick.pts is None else frame.pts == pick.pts


def _upright(frame: VideoFrame, stream: VideoStream) -> np.ndarray:
    """As a player shows it: square pixels, and turned by the file's rotation."""
    width = round(frame.width * (stream.sample_aspect_ratio or 1))
    check_size((frame.height, width))
    return np.rot90(resized(frame.to_ndarray(format="rgb24"), (frame.height, width)), round(frame.rotation / 90))


def _usual_rate(times: np.ndarray) -> float:
    """Frames a second, leaving out pauses. The mean undoes the rounding of timestamps to a container's clock."""
    gaps = np.diff(times)
    return 1 / gaps[gaps < 1.5 * np.median(gaps)].mean()


def _evenly_in_time(times: np.ndarray, step_seconds: float, by_count: Sequence[int]) -> Sequence[int]:
    """The frames nearest each multiple of the step. At a constant rate, those are simply `by_count`."""
    gaps = np.diff(times)
    if gaps.max() < 1.25 * gaps.min():
        return by_count
    wanted = np.arange(0, times[-1] + gaps.min() / 2, step_seconds)
    return np.unique(np.searchsorted(times[:-1] + gaps / 2, wanted)).tolist()
