"""How a command carries on where it stopped. Training has checkpoints, and a store its receipts; the rest is here."""

import hashlib
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from f2f.core.errors import F2FError
from f2f.core.files import Folder, explained, holds_other_files, replacing

_HEADER = struct.Struct("<16s16sQ")
"""Of an entry: a hash of its key, a hash of that and its value, and the value's length."""


class ResumeLog:
    """Finished pieces of work, appended to one file. A key should hold everything that its piece depends on.

    A piece that is damaged or was half written is simply not there. The caller must be the file's only writer.
    """

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path, self._file = path, file
        self._places: dict[bytes, tuple[int, int]] = {}
        self._entries, size, end = 0, file.seek(0, os.SEEK_END), file.seek(0)
        while len(header := file.read(_HEADER.size)) == _HEADER.size:
            key, checksum, length = _HEADER.unpack(header)
            if length > size - file.tell():
                break
            if checksum == _hash(key + file.read(length)):
                self._places[key] = end + _HEADER.size, length
            self._entries, end = self._entries + 1, file.tell()
        if end < size:
            file.truncate(end)

    def __contains__(self, key: str) -> bool:
        return _hash(key.encode()) in self._places

    def __getitem__(self, key: str) -> bytes:
        offset, length = self._places[_hash(key.encode())]
        with explained("read", self._path):
            return os.pread(self._file.fileno(), length, offset)

    def __setitem__(self, key: str, value: bytes) -> None:
        with explained("write", self._path):
            self._file.write(_entry(key, value))
            self._file.flush()
        self._places[_hash(key.encode())] = self._file.tell() - len(value), len(value)
        self._entries += 1

    def keep_only(self, keys: Iterable[str]) -> None:
        """Drop the other pieces from the file. This must be the last use of the log."""
        if len(kept := dict.fromkeys(keys)) < self._entries:
            with replacing(self._path) as partial, partial.open("wb") as file:
                file.writelines(_entry(key, self[key]) for key in kept)


@contextmanager
def resume_log(path: Path) -> Iterator[ResumeLog]:
    with explained("write", path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            yield ResumeLog(path, file)


@contextmanager
def work_folder(files: Folder, mark: str, job: bytes, other: str) -> Iterator[bytes]:
    """Take a folder that is empty but for the file `mark`, or whose mark starts with `job`. Yields what that file held.

    `other` says, for the error, what else the folder would hold.
    """

    def marked() -> bytes | None:
        found = files.read(mark)
        if holds_other_files(files, () if found is None else [mark]) and (found is None or not found.startswith(job)):
            raise F2FError(f"{files.location} holds {other}. Pass a new folder as --out.")
        return found

    marked()  # before the lock puts a file there
    with files.lock():
        files.sweep()
        if (found := marked()) is None or not found.startswith(job):
            files.write(mark, found := job)
        yield found


def _entry(key: str, value: bytes) -> bytes:
    hashed = _hash(key.encode())
    return _HEADER.pack(hashed, _hash(hashed + value), len(value)) + value


def _hash(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]
