"""Named byte strings under one root. Writes are all or nothing, and one process at a time holds the lock."""

import fcntl
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Protocol

from f2f.core.errors import F2FError, StorageError

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]

LOCK = "writer.lock"
PARTIAL = ".partial"
_URL = re.compile(r"([a-z][a-z0-9+.-]+):/", re.IGNORECASE)
"""With one slash, since `pathlib` makes that of two."""


class Files(Protocol):
    location: str

    def read(self, key: str) -> bytes | None:
        """The content, or None if there is no such key."""

    def read_ranges(self, key: str, ranges: Sequence[Sequence[int]]) -> list[bytes]:
        """The bytes at each (offset, length). What is not there comes back short."""

    def write(self, key: str, data: bytes) -> None: ...

    def delete(self, key: str) -> None: ...

    def walk(self, folder: str = "") -> Iterator[str]:
        """Every key below a folder, in no order."""

    def free_bytes(self) -> int | None: ...

    def lock(self) -> AbstractContextManager[None]:
        """Become the only writer, or raise. The lock of a process that died does not block."""


def open_files(location: PathLike) -> Files:
    """A folder, or an `s3://bucket/prefix` URL."""
    text = os.fspath(location)
    if text.startswith("s3://"):
        from f2f.core.s3 import Bucket

        return Bucket(text)
    return Folder(text)


def local_path(given: PathLike) -> Path:
    """A path that a user gave, made absolute. A URL is refused, and any password in it is not repeated."""
    if _URL.match(text := os.fspath(given)):
        raise F2FError(
            f"{re.sub(r'(?<=/)[^/]*@|[?].*', '', text)} is a URL, and a local path is needed here. "
            "Only a store can be at a URL, given as the text s3://BUCKET/PREFIX. Copy the files, or mount their place."
        )
    return Path(text).expanduser().absolute()


def file_sha256(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def busy(location: str) -> F2FError:
    return F2FError(f"Another f2f process is writing to {location}. Let it finish, then run this again.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path to write to. It takes `path`'s place, durably, if the block ends without an error."""
    partial = path.with_name(f"{_tag(path)}-{secrets.token_hex(8)}{PARTIAL}")
    try:
        with explained("write", path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            _sync(partial)
            partial.replace(path)
            _sync(path.parent)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def sole_writer(path: Path, name: object = None) -> Iterator[None]:
    """Become the only writer of one file, or raise. What a writer that was killed left of it is deleted.

    `name` is what an error calls it, if not its path.
    """
    lock = path.with_name(f"{_tag(path)}.lock")
    with _locked(lock, str(name or path)) as file:
        try:
            ours = os.path.samestat(lock.stat(), os.fstat(file.fileno()))
        except FileNotFoundError:
            ours = False
        if not ours:  # its last holder deleted it just as it was opened
            raise busy(str(name or path))
        try:
            discard_partials(path)
            yield
        finally:
            lock.unlink(missing_ok=True)


def discard_partials(path: Path) -> None:
    """Only for the sole writer of `path`."""
    with explained("delete", path.parent):
        for partial in path.parent.glob(f"{_tag(path)}-*{PARTIAL}"):
            partial.unlink()


def _tag(path: Path) -> str:
    """What the hidden files that serve a file start with. Its own name may leave no room for more."""
    return f".f2f-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:8]}"


@contextmanager
def _locked(lock: Path, guarded: str) -> Iterator[IO[str]]:
    with explained("write", lock.parent):
        lock.parent.mkdir(parents=True, exist_ok=True)
        file = lock.open("a")
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise busy(guarded) from None
        yield file


class Folder:
    """Files on a local or mounted disk."""

    def __init__(self, location: PathLike) -> None:
        self.path = local_path(location)
        self.location = str(self.path)

    def read(self, key: str) -> bytes | None:
        with explained("read", self.path / key), suppress(FileNotFoundError, NotADirectoryError):
            return (self.path / key).read_bytes()
        return None

    def read_ranges(self, key: str, ranges: Sequence[Sequence[int]]) -> list[bytes]:
        path = self.path / key
        with explained("read", path), suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
            return [os.pread(file.fileno(), length, offset) for offset, length in ranges]
        return [b""] * len(ranges)

    def write(self, key: str, data: bytes) -> None:
        with replacing(self.path / key) as partial:
            partial.write_bytes(data)

    def delete(self, key: str) -> None:
        with explained("delete", self.path / key):
            (self.path / key).unlink(missing_ok=True)
        with suppress(OSError):
            for parent in Path(key).parents[:-1]:
                (self.path / parent).rmdir()

    def walk(self, folder: str = "") -> Iterator[str]:
        for parent, _, names in os.walk(self.path / folder):
            prefix = f"{parent}/"[len(self.location) + 1 :]
            yield from (prefix + name for name in names)

    def free_bytes(self) -> int:
        return shutil.disk_usage(next(path for path in (self.path, *self.path.parents) if path.exists())).free

    @contextmanager
    def lock(self) -> Iterator[None]:
        with _locked(self.path / LOCK, self.location):
            yield

    def sweep(self, folder: str = "") -> None:
        """Delete the half-written files of writers that were killed. Only for the holder of the lock."""
        for key in [key for key in self.walk(folder) if key.endswith(PARTIAL) and Path(key).name.startswith(".")]:
            self.delete(key)


def holds_other_files(files: Files, ours: Sequence[str]) -> bool:
    """Whether a place is in use by something else. `ours` are the entries that an interrupted start may have left.

    Those count as f2f's only beside its lock file, which is always written first.
    """
    known = {LOCK, *ours} if files.read(LOCK) is not None else set()
    return any(not key.startswith(".") and key.partition("/")[0] not in known for key in files.walk())


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def explained(verb: str, path: Path) -> Iterator[None]:
    """Turn the system's refusal to read or write into an error for the user."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot {verb} {path}: {error.strerror or error}. "
            "Check the path, its permissions and the free space, then run the same command again."
        ) from error
