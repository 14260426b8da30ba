"""Which labelled images are frames of which clip. Many sequences name their frames alike, so folders decide."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import PurePosixPath

from f2f.core.errors import F2FError
from f2f.pipeline.sources import video
from f2f.pipeline.sources.frame_names import numbers
from f2f.pipeline.sources.source import Source
from f2f.pipeline.sources.stills import Stills
from f2f.storage.records import Clip

Folders = tuple[str, ...]

_PLAIN = re.compile(
    r"|\.+|/|data|default|(jpeg)?images?|imgs?[0-9]?|frames?|rgb|colou?r|out(put)?|[0-9]+p"
    r"|(train|val|valid|test)[0-9]*|annotations?(_unsupervised)?|instances(_txt)?|masks?|gt",
    re.IGNORECASE,
)
"""Names that say what a folder or a file holds, and not of which sequence."""
_CAMERA = re.compile(
    r"(image|cam|camera)[-_]?([0-9]+|[a-z_]*(left|right|front|back|rear)[a-z_]*)|left|right", re.IGNORECASE
)
_NUMBERED = re.compile(r"(.*?)[-_. ]*(?:frame[-_ ]?)?([0-9]+)[^0-9]*", re.IGNORECASE)
_VIDEO_SUFFIX = re.compile(f"[._]({'|'.join(suffix[1:] for suffix in video.SUFFIXES)})$", re.IGNORECASE)
_ROBOFLOW = re.compile(r"(_(jpe?g|png|bmp|tiff?|webp))?\.rf\.[0-9A-Za-z]+$", re.IGNORECASE)
_HASH = r"(?P<hash>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{8,})"
_HASHED = (re.compile(f"{_HASH}[-_.](?P<stem>.+)"), re.compile(f"(?P<stem>.+?)[-_.]{_HASH}"))


def normal_path(text: str) -> PurePosixPath:
    return PurePosixPath(unicodedata.normalize("NFC", text).replace("\\", "/"))


@dataclass(frozen=True)
class ClipName:
    """What labels can recognise a clip by."""

    name: str
    folders: Folders
    """The path of its frames' folder, or of its video without the extension."""
    file_names: Mapping[int, str] | None = None
    """By frame, if each has a file."""
    annotated: int | None = None
    source: Source | None = None

    @classmethod
    def of(cls, source: Source) -> ClipName:
        if isinstance(source, Stills):
            names = dict(enumerate(source.names))
            return cls(source.name, normal_path(str(source.folder)).parts, names, source.annotated, source)
        return cls(source.name, normal_path(str(source.path.with_suffix(""))).parts, source=source)

    @classmethod
    def stored(cls, clip: Clip) -> ClipName:
        names = dict(zip(clip.frames, clip.file_names)) if clip.file_names else None
        return cls(clip.name, PurePosixPath(re.sub(r"~[0-9]+$", "", clip.name)).parts, names)

    @property
    def telling(self) -> Folders:
        """Its folders without the plain ones. A video's own name always tells."""
        own = self.folders[-1:] if self.file_names is None else ()
        return (*_telling(self.folders[: len(self.folders) - len(own)]), *own)


class SequenceIndex[T]:
    """Things that each belong to the sequence that a path of folders names."""

    def __init__(self, by_folders: Mapping[Folders, T]) -> None:
        self._by_end: dict[Folders, list[tuple[Folders, T]]] = defaultdict(list)
        self.unnamed = [item for folders, item in by_folders.items() if not _telling(folders)]
        for folders, item in by_folders.items():
            telling = _telling(folders)
            for end in {folders[-1:], telling[-1:], telling[-2:]}:
                self._by_end[end].append((folders, item))

    def of(self, clip: ClipName) -> list[T]:
        """Those whose paths end most nearly as the clip's does."""
        own, scored = clip.telling, defaultdict(list)
        near = self._by_end.get(own[-2:]) or self._by_end.get(own[-1:]) or self._by_end.get(clip.folders[-1:]) or []
        for folders, item in near:
            telling = _telling(folders)
            shared, raw = _shared_end(telling, own), _shared_end(folders, clip.folders)
            if shared == 1 and min(len(telling), len(own)) > 1 and clip.file_names and _CAMERA.fullmatch(own[-1]):
                continue  # the same camera of another sequence
            if shared or (raw and (not telling or clip.file_names is None)):
                scored[shared, raw].append(item)
        return scored[max(scored)] if scored else []


class ImageIndex[T]:
    """Images by their names. Looking a clip up takes time in proportion to its own frames."""

    def __init__(self, images: Sequence[tuple[str, T]], origin: object) -> None:
        paths, self._origin = [normal_path(name) for name, _ in images], origin
        by_folders: dict[Folders, dict[str, list[T]]] = defaultdict(lambda: defaultdict(list))
        self._by_prefix: dict[str, list[tuple[str, T]]] = defaultdict(list)
        self._by_stem: dict[str, list[T]] = defaultdict(list)
        self._hashed = {path.stem: stem for path, stem in zip(paths, _without_hashes([path.stem for path in paths]))}
        for path, (_, item) in zip(paths, images):
            stem, folders = self._hashed[path.stem], path.parent.parts
            by_folders[(*folders[:-1], *(_VIDEO_SUFFIX.sub("", name) for name in folders[-1:]))][stem].append(item)
            self._by_prefix[_prefix(stem)].append((stem, item))
            self._by_stem[stem].append(item)
        self._sequences = SequenceIndex(by_folders)

    def frames(self, clip: ClipName, alone: bool) -> dict[int, T]:
        """By index. A clip that is `alone` also takes images that name no sequence."""
        if clip.annotated is not None:  # a benchmark's names are unique
            return self._matched(clip, [self._by_stem])
        by_prefix = defaultdict(list)
        for stem, item in self._by_prefix.get(clip.telling[-1], ()) if clip.telling else ():
            by_prefix[stem].append(item)
        found = self._matched(clip, self._sequences.of(clip)) or self._matched(clip, [by_prefix])
        if found or not alone:
            return found
        unnamed = self._sequences.unnamed
        if clip.file_names is not None:
            found = self._matched(clip, unnamed)
            if found or any(numbers(name)[-1:] != [frame] for frame, name in clip.file_names.items()):
                return found
        # Files that are numbered from zero are as good as a video's frames.
        numbered = [{stem: own[stem] for stem in own if _PLAIN.fullmatch(_prefix(stem))} for own in unnamed]
        return self._matched(replace(clip, file_names=None), numbered)

    def _matched(self, clip: ClipName, groups: Iterable[Mapping[str, list[T]]]) -> dict[int, T]:
        """Stills go by their names without the extension. A video's frames go by their last number, from zero."""
        pairs = []
        for group in groups:
            if clip.file_names is None:
                numbers = ((_NUMBERED.fullmatch(stem), items) for stem, items in group.items())
                pairs += [(int(found[2]), item) for found, items in numbers if found for item in items]
            else:
                stems = ((frame, normal_path(name).stem) for frame, name in clip.file_names.items())
                pairs += [
                    (frame, item) for frame, stem in stems for item in group.get(self._hashed.get(stem, stem), ())
                ]
        if len(dict(pairs)) < len(pairs):
            raise F2FError(
                f"Two images of {self._origin} are named as the same frame of {clip.name}. "
                "Rename or remove one, or name the clip's folders as the right one's."
            )
        return dict(pairs)


def _without_hashes(stems: Sequence[str]) -> list[str]:
    """Some exporters put a hash before or after every name. What all have alike, or only digits, is not one."""
    stems = [_ROBOFLOW.sub("", stem) for stem in stems]
    for pattern in _HASHED:
        found = [match for stem in stems if (match := pattern.fullmatch(stem))]
        hashes = {match["hash"] for match in found}
        if len(found) == len(stems) < 2 * len(hashes) and not all(map(str.isdecimal, hashes)):
            return [match["stem"] for match in found]
    return stems


def _prefix(stem: str) -> str:
    found = _NUMBERED.fullmatch(stem)
    return _VIDEO_SUFFIX.sub("", found[1]) if found else stem


def _telling(folders: Folders) -> Folders:
    return tuple(name for name in folders if not _PLAIN.fullmatch(name))


def _shared_end(a: Folders, b: Folders) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(reversed(a), reversed(b)))))
