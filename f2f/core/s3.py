"""Files in an S3 bucket, through TensorStore's key-value driver."""

from __future__ import annotations

import os
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import tensorstore as ts

from f2f.core.errors import F2FError, StorageError
from f2f.core.files import LOCK, busy

_HEARTBEAT_SECONDS = 2.0
_SILENT_BEATS = 5
"""A lock that is not renewed for this many heartbeats belongs to a dead process."""
_ABSENT = ts.KvStore.open("memory://").result().read("").result().stamp.generation
"""The generation of a key that is not there."""


class Bucket:
    """The endpoint, region and keys come from the usual `AWS_*` variables or `~/.aws`.

    The credential source is always named, because the client's default chain ends at the cloud metadata address.
    """

    def __init__(self, url: str, lease: bytes | None = None) -> None:
        self.location = url.rstrip("/")
        if "@" in url.split("/")[2]:
            raise F2FError("An s3:// URL cannot hold keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead.")
        bucket, _, prefix = self.location.removeprefix("s3://").partition("/")
        spec: dict[str, Any] = {
            "driver": "s3",
            "bucket": bucket,
            "path": f"{prefix}/" if prefix else "",
            "aws_region": os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1",
            "use_conditional_write": True,
            "context": {
                "aws_credentials": {"type": "environment" if "AWS_ACCESS_KEY_ID" in os.environ else "profile"},
                "s3_request_retries": {"max_retries": 5, "initial_delay": "0.2s", "max_delay": "4s"},
            },
        }
        if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
            spec["endpoint"] = endpoint.rstrip("/")
        self._process, self._lease, self._safe_until = os.getpid(), lease, 0.0
        with self._explained():
            self._store = ts.KvStore.open(spec).result()

    def __reduce__(self) -> tuple[type[Bucket], tuple[str, bytes | None]]:
        """A worker's copy writes under the same lease."""
        return Bucket, (self.location, self._lease)

    def read(self, key: str) -> bytes | None:
        with self._explained():
            result = self._store.read(key).result()
        return result.value if result.state == "value" else None

    def read_ranges(self, key: str, ranges: Sequence[Sequence[int]]) -> list[bytes]:
        with self._explained():
            reads = [self._store.read(key, byte_range=slice(offset, offset + length)) for offset, length in ranges]
            return [b"" if "OUT_OF_RANGE" in str(read.exception()) else read.result().value for read in reads]

    def write(self, key: str, data: bytes) -> None:
        """Under a lease, a write names the version that it replaces, as that was before the lease was last checked.

        So one that was held up on its way cannot replace what the next holder has written since.
        """
        with self._explained():
            replaced = _ABSENT if self._lease else None
            while True:
                self._require_lease()
                if self._store.write(key, data, if_equal=replaced).result().generation:
                    return
                replaced = self._store.read(key, byte_range=slice(0, 0)).result().stamp.generation

    def delete(self, key: str) -> None:
        with self._explained():
            self._require_lease()
            self._store.write(key, None).result()

    def walk(self, folder: str = "") -> Iterator[str]:
        below = ts.KvStore.KeyRange(f"{folder}/", f"{folder}0") if folder else None  # "0" is the byte after "/"
        with self._explained():
            return iter([key.decode() for key in self._store.list(below).result()])

    def free_bytes(self) -> None:
        return None

    @contextmanager
    def lock(self) -> Iterator[None]:
        """A lease: an object that its holder keeps rewriting, taken and renewed by conditional writes."""
        with self._explained():
            seen = self._store.read(LOCK).result()
            for _ in range(_SILENT_BEATS if seen.value else 0):
                time.sleep(_HEARTBEAT_SECONDS)
                if self._store.read(LOCK).result().value != seen.value:
                    raise busy(self.location)
            lease = secrets.token_hex(16).encode()
            if not self._claim(lease, seen.stamp.generation):
                raise busy(self.location)
        self._lease, done = lease, threading.Event()
        renewal = threading.Thread(target=self._renew, args=(lease, done), daemon=True)
        renewal.start()
        try:
            yield
        finally:
            done.set()
            renewal.join()
            self._lease = None

    def _held(self, lease: bytes) -> bytes | None:
        """The lock's generation, if it still names this lease."""
        seen = self._store.read(LOCK).result()
        return seen.stamp.generation if seen.value.startswith(lease) else None

    def _claim(self, lease: bytes, generation: bytes) -> bool:
        """A server can store a write and still answer with an error, so a refusal is checked against the lock."""
        asked = _now()
        if self._store.write(LOCK, lease + secrets.token_hex().encode(), if_equal=generation).result().generation:
            self._safe_until = asked + _HEARTBEAT_SECONDS * _SILENT_BEATS / 2
            return True
        return self._held(lease) is not None

    def _renew(self, lease: bytes, done: threading.Event) -> None:
        while not done.wait(_HEARTBEAT_SECONDS):
            with suppress(ValueError):
                if not ((generation := self._held(lease)) and self._claim(lease, generation)):
                    return
        with suppress(ValueError):
            if generation := self._held(lease):
                self._store.write(LOCK, b"", if_equal=generation).result()

    def _require_lease(self) -> None:
        """Nobody can have taken a lease that was renewed a moment ago. Otherwise the server is asked."""
        if self._lease and _now() >= self._safe_until and not self._held(self._lease):
            raise StorageError(
                f"Another f2f process took over {self.location} while this one was suspended or cut off, so this one "
                "stopped writing. Let the other finish, then run this again."
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise F2FError(
                f"{self.location} cannot be read after a fork. Give the DataLoader `multiprocessing_context='spawn'`."
            )
        try:
            yield
        except ValueError as error:
            raise StorageError(
                f"Cannot use {self.location}: {str(error).partition(' [')[0]}. "
                "Check the bucket, AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from error


def _now() -> float:
    """Unlike the monotonic clock, this one runs on while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
