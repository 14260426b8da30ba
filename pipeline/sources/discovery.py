"""From the paths that a user gives to the clips they mean."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from f2f.pipeline.sources import cityscapes, stills, video
from f2f.pipeline.sources.source import Source
from f2f.storage.errors import F2FError
from f2f.storage.files import local_path
from f2f.storage.records import Sampling

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]


class SkippedError(F2FError):
    """Some sources could not be used. The others were, and `report` is the result for them."""

    def __init__(self, skipped: dict[str, str], report: Any) -> None:
        super().__init__(f"Skipped {len(skipped)} of the inputs; the rest are done.\n{describe(skipped)}")
        self.skipped, self.report = skipped, report

    def __reduce__(self) -> tuple[Any, ...]:
        return SkippedError, (self.skipped, self.report)


def find_sources(paths: Paths, split: str, sampling: Sampling) -> tuple[list[Source], dict[str, str]]:
    """The clips under the paths and, by path, why any path gave none. With no clip at all, that is an error."""
    sources: dict[Path, Source] = {}
    problems = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(os.path.normpath(local_path(given)))
        try:
            found = list(_sources(path, split, sampling))
        except (F2FError, OSError) as error:
            problems[str(path)] = str(error)
            continue
        if not found:
            problems[str(path)] = "It holds no videos and no numbered frames. Pass a folder that does, or a video file."
        for source in found:
            sources.setdefault(source.path, source)
    if not sources:
        raise F2FError(describe(problems) or "No videos were given. Pass at least one file or folder.")
    return list(sources.values()), problems


def describe(problems: dict[str, str]) -> str:
    return "\n".join(f"{path}: {cause}" for path, cause in problems.items())


def _sources(path: Path, split: str, sampling: Sampling) -> Iterator[Source]:
    if not path.exists():
        raise F2FError("It does not exist. Check the path.")
    if path.is_file():
        yield video.Video(_clip_name(path.stem), path, sampling)
    elif root := cityscapes.find_root(path):
        yield from cityscapes.sequences(root, path, split, sampling)
    else:
        yield from _walk(path, path, sampling, frozenset())


def _walk(root: Path, folder: Path, sampling: Sampling, above: frozenset[Path]) -> Iterator[Source]:
    if folder.resolve() in above:  # a link back up
        return
    children = sorted(child for child in folder.iterdir() if not child.name.startswith("."))
    videos = [child for child in children if child.suffix.lower() in video.SUFFIXES and not child.is_dir()]
    frames = [
        child.name for child in children if child.suffix.lower() in stills.SUFFIXES and stills.numbers(child.name)
    ]
    for file in videos:
        yield video.Video(_clip_name(file.relative_to(root).with_suffix("").as_posix()), file, sampling)
    if frames and not videos:  # pictures beside videos are their thumbnails
        name = folder.name if folder == root else folder.relative_to(root).as_posix()
        yield stills.Stills(_clip_name(name), folder, sampling, tuple(sorted(frames, key=stills.numbers)))
    for child in children:
        if child.is_dir():
            yield from _walk(root, child, sampling, above | {folder.resolve()})


def _clip_name(text: str) -> str:
    """Valid Unicode, with accents in one form whichever system spelled them."""
    return unicodedata.normalize("NFC", os.fsencode(text).decode(errors="replace")).lstrip(".") or "clip"
