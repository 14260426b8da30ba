"""MOTChallenge's text files: boxes (MOT) or masks (MOTS), a line for each object in each frame."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

from f2f.core.errors import F2FError
from f2f.core.instances import Size, class_key
from f2f.core.records import sha256
from f2f.labels import rle
from f2f.labels.base import Box, LabelFile, Labels, read_bounded
from f2f.labels.clips import ClipName
from f2f.pipeline.sources.sizes import MAX_PIXELS
from f2f.pipeline.sources.stills import Stills

MOTS_CLASSES, MOTS_IGNORED = {1: "car", 2: "person"}, 10
_MOT_CLASSES = {1: "person", 3: "car", 4: "bicycle", 5: "motorcycle"}
_MOT_DISTRACTORS = {2, 7, 8, 12}
"""People on vehicles, still people, distractors and reflections, which the benchmark neither asks for nor counts."""
_MOST_FRAMES = 10_000_000
_MOT_LINE = "frame,id,left,top,width,height"


class _Row(NamedTuple):
    track: int
    kind: int | None
    """None if it is to be ignored."""
    box: Box = (0, 0, 0, 0)
    size: Size = (0, 0)
    runs: str = ""


@dataclass(frozen=True)
class _Frame:
    path: Path
    number: int
    rows: list[_Row]
    names: Mapping[int, str]
    masks: bool

    def identity(self) -> str:
        return sha256(repr((self.rows, self.names)))

    def read(self, size: Size) -> Labels:
        named = [(None if row.kind is None else self.names[row.kind], row) for row in self.rows]
        if not self.masks:
            return Labels.of_boxes(size, [(name, row.track, row.box) for name, row in named])
        size = self.rows[0].size if self.rows else size
        try:
            return Labels.of_masks(size, [(name, row.track, rle.checked(size, row.runs)) for name, row in named])
        except ValueError as error:
            raise F2FError(
                f"In {self.path}, a mask of frame {self.number} is not valid: {error}. Export it again."
            ) from error


class TextLabels:
    """One sequence's. A frame without a line has no objects, unless only every Nth frame has lines."""

    def __init__(self, path: Path) -> None:
        self.path, self._rows, self.remarks = path, defaultdict[int, list[_Row]](list), list[str]()
        lines = _lines(path)
        self.has_masks = _is_mots(lines[0][1])
        named = path.with_name("labels.txt")  # as CVAT writes it
        own = dict(enumerate((class_key(line) for _, line in _lines(named)), start=1)) if named.is_file() else {}
        for number, line in lines:
            try:
                frame, row = _mots_row(line) if self.has_masks else _mot_row(values := _mot_values(line), not own)
                if not 0 <= frame <= _MOST_FRAMES:
                    raise ValueError(f"the frame must be from 0 to {_MOST_FRAMES:,}")
            except (ValueError, OverflowError) as error:
                form = (
                    "MOTS text (frame id class height width runs)" if self.has_masks else f"MOT text ({_MOT_LINE},...)"
                )
                raise F2FError(f"Line {number} of {path} is not {form}: {error}. Correct it.") from error
            self._rows[frame].append(row)
        # Ten values with a class are not MOTChallenge's, so its numbers for classes do not hold.
        known = own or (MOTS_CLASSES if self.has_masks else _MOT_CLASSES if len(values) < 10 else {1: "person"})
        kinds = sorted({row.kind for rows in self._rows.values() for row in rows if row.kind is not None})
        self.numbers = {kind: known.get(kind, f"class {kind}") for kind in kinds}
        self.classes = tuple(dict.fromkeys(self.numbers.values()))

    def frames(self, clip: ClipName) -> dict[int, LabelFile]:
        """MOT counts frames from 1. MOTS counts from 0, except as `gt/gt.txt` or beside images that start at 1."""
        numbers, source = sorted(self._rows), clip.source
        from_one = not self.has_masks or self.path.name == "gt.txt"
        if self.has_masks and clip.file_names and 0 in clip.file_names:
            from_one = bool(re.fullmatch(r"[^0-9]*0*1", Path(clip.file_names[0]).stem))
        first, every = int(from_one and numbers[0] > 0), math.gcd(*(number - numbers[0] for number in numbers))
        listed = range(first, numbers[-1] + 1) if every == 1 else numbers
        indices: Mapping[int, int] = {number - first: number - first for number in listed}
        if isinstance(source, Stills) and source.frames.clock.counted:  # some of its files may be missing
            ticks = source.frames.clock.ticks.round().astype(int).tolist()
            indices = {at: at for at in indices if at > ticks[-1]} | {tick: at for at, tick in enumerate(ticks)}
        return {
            indices[number - first]: _Frame(self.path, number, self._rows.get(number, []), self.numbers, self.has_masks)
            for number in listed
            if number - first in indices
        }


def _lines(path: Path) -> list[tuple[int, str]]:
    """Numbered, without blank lines, comments and a header."""
    try:
        text = read_bounded(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise F2FError(f"{path} is not text in UTF-8. Save it as UTF-8.") from error
    lines = [
        (n, line.strip()) for n, line in enumerate(text.splitlines(), start=1) if line.strip(" \t,;")[:1] not in "#"
    ]
    lines = list(dropwhile(lambda pair: re.match(r"\W*(frame|sep=)", pair[1], re.IGNORECASE), lines))
    if not lines:
        raise F2FError(f"{path} holds no labels. Pass a file that does.")
    return lines


def _is_mots(line: str) -> bool:
    fields = line.split()
    return len(fields) == 6 and all(map(str.isdecimal, fields[:5])) and not re.fullmatch(r"[0-9.]+", fields[5])


def _mots_row(line: str) -> tuple[int, _Row]:
    *fields, runs = line.split()
    frame, track, kind, height, width = map(int, fields)
    if not 0 < height * width <= MAX_PIXELS:
        raise ValueError(f"a frame must have from 1 to {MAX_PIXELS:,} pixels")
    return frame, _Row(track, None if kind == MOTS_IGNORED else kind, size=(height, width), runs=runs)


def _mot_values(line: str) -> list[float]:
    """A spreadsheet that writes semicolons may write decimal commas too."""
    plain = line.replace(",", ".") if ";" in line else line
    values = [float(field.strip('"')) for field in re.split(r"\s*[,;]\s*|\s+", plain.rstrip(",;"))]
    if not 6 <= len(values) <= 10 or not all(map(math.isfinite, values)):
        raise ValueError("it must hold six to ten numbers")
    return values


def _mot_row(values: list[float], benchmark: bool) -> tuple[int, _Row]:
    """The eighth value is the class, unless it is -1 or begins a place in the world, as in MOT15."""
    frame, track, left, top, width, height, *rest = values
    if frame % 1 or track % 1 or min(width, height) < 0:
        raise ValueError("the frame and the id must be whole, and the width and the height not negative")
    place = len(rest) == 4 and any(value % 1 for value in rest[1:])
    kind = int(rest[1]) if len(rest) > 1 and rest[1] >= 0 and not place else 1
    ignored = rest[:1] == [0] or (benchmark and kind in _MOT_DISTRACTORS and len(rest) == 3)
    return int(frame), _Row(int(track), None if ignored else kind, (left, top, left + width, top + height))
