"""From the paths that a user gives to the clips they mean."""

import configparser
import math
import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from f2f.core.console import say
from f2f.core.errors import F2FError, describe
from f2f.core.files import Paths, local_path
from f2f.pipeline.sources import cityscapes, frame_names, stills, video
from f2f.pipeline.sources.source import Source
from f2f.storage.records import Sampling

_SEQUENCE_INFO = "seqinfo.ini"
_LITTER = ("._", ".DS_Store", "Thumbs.db", "desktop.ini")
_NEVER_VIDEO = stills.SUFFIXES | {".csv", ".ini", ".json", ".md", ".npy", ".txt", ".xml", ".yaml"}
"""These are not even tried, as a data set can hold a million of them."""
_MOST_TOLD, _LONGEST_LINE = 50, 2000


def find_sources(
    paths: Paths, split: str, sampling: Sampling, fps: float | None = None, notes: dict[str, str] | None = None
) -> tuple[list[Source], dict[str, str]]:
    """The clips under the paths and, by path, why any path gave none. With no clip at all, that is an error.

    The files that a folder holds beside its clips are named in `notes`, by folder.
    """
    if fps is not None and not 0 < fps < math.inf:
        raise F2FError(f"--fps must be above zero, not {fps}.")
    search = _Search(split, sampling, notes if notes is not None else {})
    sources: dict[Path, Source] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path, before = Path(os.path.normpath(local_path(given))), len(search.problems)
        found = search.guarded(path, search.sources(path))
        if not found and len(search.problems) == before:
            cause = "It holds no videos and no numbered frames. Pass a folder that does, or a video file."
            search.problems[str(path)] = f"{cause} {search.notes.get(str(path), '')}".strip()
        for source in found:
            sources.setdefault(source.path, replace(source, fps=fps))
    if not sources:
        raise F2FError(describe(search.problems) or "No videos were given. Pass at least one file or folder.")
    return list(sources.values()), search.problems


def note(notes: dict[str, str], path: Path, remarks: Sequence[str]) -> None:
    if remarks:
        notes[str(path)] = " ".join(dict.fromkeys(filter(None, [notes.get(str(path)), *remarks])))


def tell(notes: dict[str, str]) -> None:
    """Say how the inputs were read, as far as a terminal can hold it."""
    for line in islice(describe(notes).splitlines(), _MOST_TOLD):
        say(line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]} ... (--json has the rest)")
    if len(notes) > _MOST_TOLD:
        say(f"--json has the notes on {len(notes) - _MOST_TOLD} more inputs.")


@dataclass
class _Search:
    split: str
    sampling: Sampling
    notes: dict[str, str]
    problems: dict[str, str] = field(default_factory=dict)

    def guarded(self, path: Path, sources: Iterator[Source]) -> list[Source]:
        try:
            return list(sources)
        except (F2FError, OSError) as error:
            self.problems[str(path)] = str(error)
            return []

    def sources(self, path: Path) -> Iterator[Source]:
        if not path.exists():
            raise F2FError("It does not exist. Check the path.")
        if path.is_file():
            yield video.Video(_clip_name(path.stem), path, self.sampling)
        elif root := cityscapes.find_root(path):
            yield from cityscapes.sequences(root, path, self.split, self.sampling)
        else:
            yield from self._walk(path, path, frozenset())

    def _walk(self, root: Path, folder: Path, above: frozenset[Path]) -> Iterator[Source]:
        if folder.resolve() in above:  # a link back up
            return
        entries = sorted(child for child in folder.iterdir() if not child.name.startswith(_LITTER))
        children = [child for child in entries if not child.name.startswith(".")]
        folders = [child for child in children if child.is_dir()]
        clips = (
            video.Video(_clip_name(file.relative_to(root).with_suffix("").as_posix()), file, self.sampling)
            for file in sorted(set(children) - set(folders))
        )
        videos = list(filter(_is_video, clips))
        yield from videos
        # Pictures beside videos are their thumbnails, or a phone's photographs.
        frames = [child for child in children if _is_frame(child)] if not videos else []
        if frames:
            yield self._stills(root, folder, [frame.name for frame in frames])
        used = {*folders, *frames, *(clip.path for clip in videos), folder / _SEQUENCE_INFO}
        if others := [child.name for child in entries if child not in used]:
            self.notes[str(folder)] = f"Left out, as hidden or not a clip: {', '.join(others)}."
        for child in folders:
            yield from self.guarded(child, self._walk(root, child, above | {folder.resolve()}))

    def _stills(self, root: Path, folder: Path, names: list[str]) -> stills.Stills:
        """MOTChallenge keeps a sequence's frames in a folder of their own, and its rate beside that."""
        rate, named = None, folder
        for path in (folder / _SEQUENCE_INFO, folder.parent / _SEQUENCE_INFO):
            info = _sequence_info(path) if path.is_file() else None
            if info and (path.parent == folder or info[0] == folder.name):
                rate, named = info[1], path.parent
        name = named.relative_to(root).as_posix() if root in named.parents else named.name
        return stills.Stills(_clip_name(name), folder, self.sampling, frame_names.ordered(names), rate)


def _is_video(clip: video.Video) -> bool:
    suffix = clip.path.suffix.lower()
    return suffix in video.SUFFIXES or (suffix not in _NEVER_VIDEO and clip.path.is_file() and clip.plays())


def _is_frame(path: Path) -> bool:
    return path.suffix.lower() in stills.SUFFIXES and bool(frame_names.numbers(path.name))


def _sequence_info(path: Path) -> tuple[str, float | None]:
    """The name of the frames' folder, and their rate."""
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=";#")
    try:
        parser.read(path, encoding="utf-8-sig")
        (section,) = (parser[name] for name in parser.sections() if name.lower() == "sequence")
        values = {key: value.strip("\"'") for key, value in section.items()}
        rate = float(values["framerate"]) if "framerate" in values else None
        if rate is not None and not 0 < rate < math.inf:
            raise ValueError(f"frameRate is {rate}")
    except (configparser.Error, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise F2FError(
            f"{path} is not UTF-8 with a [Sequence] and a frameRate above zero ({cause}). Correct it."
        ) from error
    return values.get("imdir", "img1").strip("/\\"), rate


def _clip_name(text: str) -> str:
    """Valid Unicode, with accents in one form whichever system spelled them."""
    return unicodedata.normalize("NFC", os.fsencode(text).decode(errors="replace")).lstrip(".") or "clip"
