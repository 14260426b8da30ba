"""The forecasts that an unfinished `predict` has made, so that it can resume."""

import base64
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np

from f2f.pipeline.detector.instances import Instance, Instances, Mask
from f2f.storage.files import Folder, explained
from f2f.storage.records import sha256

FILE = ".unfinished-forecasts"
_SEAL = 16


class Backlog:
    """A line for each forecast, sealed with its number and with `job`, a hash of all that it depends on."""

    def __init__(self, file: BinaryIO, job: str) -> None:
        self._file, self._job, self.count, whole = file, job, 0, 0
        file.seek(0)
        for line in file:
            if line[:_SEAL] != self._seal(line[_SEAL:]):
                break
            self.count, whole = self.count + 1, whole + len(line)
        file.truncate(whole)
        file.seek(0)

    def recall(self) -> Instances:
        """The next of those that were there at the start."""
        (height, width), rows = json.loads(self._file.readline()[_SEAL:])
        objects = (
            Instance(label, name, score, tuple(box), _mask(*mask), certainty, tuple(velocity))
            for label, name, score, box, mask, certainty, velocity in rows
        )
        return Instances((height, width), tuple(objects))

    def add(self, found: Instances) -> None:
        rows = [(x.label, x.name, x.score, x.box, _packed(x.mask), x.certainty, x.velocity) for x in found]
        line = json.dumps([found.size, rows]).encode() + b"\n"
        self._file.write(self._seal(line) + line)
        self._file.flush()
        self.count += 1

    def _seal(self, line: bytes) -> bytes:
        return sha256(f"{self._job} {self.count}".encode() + line)[:_SEAL].encode()


@contextmanager
def backlog(files: Folder, job: str) -> Iterator[Backlog]:
    """Its file goes when the block ends without an error."""
    with explained("write", files.path), (files.path / FILE).open("a+b") as file:
        yield Backlog(file, job)
    files.delete(FILE)


def _packed(mask: Mask) -> tuple[object, ...]:
    return mask.top, mask.left, *mask.patch.shape, base64.b64encode(zlib.compress(mask.patch.tobytes(), 1)).decode()


def _mask(top: int, left: int, height: int, width: int, text: str) -> Mask:
    return Mask(top, left, np.frombuffer(zlib.decompress(base64.b64decode(text)), bool).reshape(height, width))
