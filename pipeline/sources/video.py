"""Video files. Headers lie about frame counts and seeking lands on key frames, so frames are counted by decoding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from f2f.core.errors import F2FError
from f2f.pipeline.sources import pictures
from f2f.pipeline.sources.sizes import check_size
from f2f.pipeline.sources.source import Source
from f2f.pipeline.sources.timeline import Clock, FrameRef, Frames, Timeline

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

_SUFFIXES = (
    "264 265 3gp asf avi dav flv h264 h265 hevc m2ts m4v mjpeg mjpg mkv mov mp4 mpeg mpg mts mxf ogv ts vob webm wmv "
    "y4m"
)
SUFFIXES = frozenset(f".{suffix}" for suffix in _SUFFIXES.split())
"""A file with one of these is meant as video, so it is an error if it cannot be read. Others are tried."""
_TEXT_AS_VIDEO = {"ansi", "bintext", "idf", "xbin"}
"""FFmpeg can draw any text file as a film."""
_REMEDY = "Check that it plays to its end; `ffmpeg -i` can often rewrite what is left of it."
_REWIND_SECONDS = (0, 2, 20)
_REORDERED = 4
"""How far from its place in a file an encoder usually stores a frame."""
_EXACT_TIMESTAMPS = ("mov", "matroska", "mpegts", "avi", "flv")
"""Containers in which a frame has the same timestamp whether it is reached by seeking or from the start."""


class _Seen(NamedTuple):
    pts: int | None
    size: tuple[int, int] | None
    """None if it is damaged."""


class Video(Source):
    @property
    def files(self) -> Sequence[Path]:
        return [self.path]

    def plays(self) -> bool:
        """Whether FFmpeg finds moving pictures in it, whatever it is called."""
        try:
            with self._explained(), self._open() as (container, stream):
                return len([packet for packet in islice(container.demux(stream), 3) if packet.size]) > 1
        except F2FError:
            return False

    def _scan(self, every_frame: bool) -> Timeline:
        import av

        seen, corrections, deep = list[_Seen](), set[str](), list[np.ndarray]()
        with self._open(careful=True) as (container, stream):
            check_size((stream.codec_context.height or 1, stream.codec_context.width or 1))  # refuse before decoding
            for pts, frame in _decoded(container, stream):
                whole = frame is not None and not frame.is_corrupt
                seen.append(_Seen(pts, pictures.shown_size(frame, _aspect(stream)) if frame and whole else None))
                if frame and not len(seen) & (len(seen) - 1):  # ever more rarely
                    corrections |= {"tone-mapped"} if pictures.is_hdr(frame) else set()
                    corrections |= {"mirrored"} if np.linalg.det(pictures.display_matrix(frame)) < 0 else set()
                    deep += [frame.to_ndarray(format="gray16le")] if pictures.is_deep_grey(frame) else []
            # A bare stream has no timestamps, and FFmpeg makes some up at 25 frames a second.
            bare = container.format.flags & av.format.Flags.no_timestamps.value or "_pipe" in container.format.name
            rate = stream.codec_context.framerate if bare else stream.average_rate or stream.guessed_rate
            tick, exact = float(stream.time_base or 0), container.format.name.startswith(_EXACT_TIMESTAMPS)
        if exact and all(own.pts is not None for own in seen) and _rising([own.pts for own in seen if own.size]):
            seen.sort(key=lambda own: own.pts or 0)  # a lost frame is reported when it is decoded, not when it is due
        kept = _before_the_cut(seen)
        sizes = {index: own.size for index, own in enumerate(kept) if own.size}
        if not sizes:
            raise F2FError(f"It holds no frames that can be decoded. {_REMEDY}")
        stamps = [own.pts for own in kept if own.pts is not None]
        timed = not bare and len(stamps) == len(kept) > 1 and _rising(stamps)
        if timed:
            clock = Clock.of((np.array(stamps) - stamps[0]) * tick, in_seconds=True)
        else:
            clock = Clock.steady(len(kept), float(rate) if rate else self.fps)
        damaged = {index for index, own in enumerate(kept) if not own.size}
        frames = Frames(clock, self.sampling, damaged, stamps if timed and exact else None)
        timeline = Timeline.of(frames, pictures.usual_size(sizes))
        notes = [f"Its end is damaged, from frame {len(kept)} on."] if len(kept) < len(seen) else []
        notes += (
            [] if clock.rate else ["It does not say its frame rate. Give that with --fps, to have times in seconds."]
        )
        timeline = replace(timeline, random_access=timed and exact, notes=(*timeline.notes, *notes))
        return pictures.with_pictures(timeline, sizes, pictures.levels_of(deep) if deep else None, sorted(corrections))

    def _read(self, refs: Sequence[FrameRef], timeline: Timeline) -> Iterator[np.ndarray]:
        frames = enumerate(self._frames(refs[0], careful=bool(timeline.damaged)))
        for ref in refs:
            found = next(((frame, aspect) for at, (frame, aspect) in frames if frame and _is(ref, at, frame)), None)
            if found is None:
                raise F2FError(f"Frame {ref.frame} is no longer there. If the file was changing, run this again.")
            yield pictures.shown(*found, timeline.levels)

    def _frames(self, first: FrameRef, careful: bool) -> Iterator[tuple[VideoFrame | None, float]]:
        """Frames and their pixels' aspect, from a key frame at or before `first`; without a timestamp, all."""
        for rewind in _REWIND_SECONDS if first.frame and first.pts is not None else ():
            with self._open(careful) as (container, stream):
                assert first.pts is not None and stream.time_base
                container.seek(first.pts - round(rewind / stream.time_base), stream=stream)
                frames = (frame for _, frame in _decoded(container, stream))
                key = next((frame for frame in frames if frame and frame.key_frame), None)
                if key is not None and key.pts is not None and key.pts <= first.pts:
                    yield from ((frame, _aspect(stream)) for frame in chain([key], frames))
                    return
        with self._open(careful) as (container, stream):
            yield from ((frame, _aspect(stream)) for _, frame in _decoded(container, stream))

    @contextmanager
    def _open(self, careful: bool = False) -> Iterator[tuple[InputContainer, VideoStream]]:
        """Threads that take whole frames are faster, but can lose the mark of a damaged one. `careful` has none."""
        import av

        try:
            # Through a file object and with no protocols, so neither a name nor a playlist can open anything else.
            options = {"protocol_whitelist": "none"}
            with self.path.open("rb") as file, av.open(file, "r", options=options) as container:
                cover = av.stream.Disposition.attached_pic
                stream = next((stream for stream in container.streams.video if not stream.disposition & cover), None)
                if stream is None or stream.codec_context is None or stream.codec_context.name in _TEXT_AS_VIDEO:
                    raise F2FError("It has no video stream that can be decoded. Pass a video file.")
                stream.codec_context.thread_type = "SLICE" if careful else "AUTO"
                yield container, stream
        except av.FFmpegError as error:
            raise F2FError(f"It cannot be decoded as video ({error.strerror}). {_REMEDY}") from error


def _decoded(container: InputContainer, stream: VideoStream) -> Iterator[tuple[int | None, VideoFrame | None]]:
    """Each frame with its timestamp, and None for one that cannot be decoded."""
    import av

    try:
        for packet in container.demux(stream):
            try:
                yield from ((frame.pts, frame) for frame in stream.decode(packet))
            except av.InvalidDataError:
                yield packet.pts, None
    except av.InvalidDataError:  # the container itself is damaged from here on
        yield from ((frame.pts, frame) for frame in stream.decode(None))
        yield None, None


def _aspect(stream: VideoStream) -> float:
    return float(stream.sample_aspect_ratio or 1)


def _rising(stamps: Sequence[int | None]) -> bool:
    return all(a is not None and b is not None and a < b for a, b in pairwise(stamps))


def _before_the_cut(frames: list[_Seen]) -> list[_Seen]:
    """A file that was cut off ends in a damaged frame, or skips some."""
    tail = range(max(len(frames) - _REORDERED, 1), len(frames))
    gaps = np.diff(np.array([pts for pts, _ in frames], float))
    steady = len(gaps) > 2 * _REORDERED and gaps[:-_REORDERED].max() < 1.25 * gaps[:-_REORDERED].min()
    return frames[: next((at for at in tail if not frames[at].size or (steady and gaps[at - 1] > 1.5 * gaps[0])), None)]


def _is(ref: FrameRef, position: int, frame: VideoFrame) -> bool:
    return position == ref.frame if ref.pts is None else frame.pts == ref.pts
