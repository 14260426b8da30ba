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

from f2f.storage.errors import F2FError, StorageError
from f2f.storage.files import LOCK, busy

_HEARTBEAT_SECONDS = 2.0
_SILENT_BEATS = 5
"""A lock that is not renewed for this many heartbeats belongs to a dead process."""


class Bucket:
    """The endpoint, region and keys come from the usual `AWS_*` variables or `~/.aws`.

    The credential source is always named, because the client's default chain ends at the cloud metadata address.
    """

    def __init__(self, url: str) -> None:
        self.location = url.rstrip("/")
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
        self._process = os.getpid()
        with self._explained():
            self._store = ts.KvStore.open(spec).result()

    def __reduce__(self) -> tuple[type[Bucket], tuple[str]]:
        return Bucket, (self.location,)

    def read(self, key: str) -> bytes | None:
        with self._explained():
            result = self._store.read(key).result()
        return result.value if result.state == "value" else None

    def read_ranges(self, key: str, ranges: Sequence[Sequence[int]]) -> list[bytes]:
        with self._explained():
            reads = [self._store.read(key, byte_range=slice(offset, offset + length)) for offset, length in ranges]
            return [b"" if "OUT_OF_RANGE" in str(read.exception()) else read.result().value for read in reads]

    def write(self, key: str, data: bytes) -> None:
        with self._explained():
            self._store.write(key, data).result()

    def delete(self, key: str) -> None:
        with self._explained():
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
                if self._store.read(LOCK).result().value not in (seen.value, b""):
                    raise busy(self.location)
            generation = self._claim(seen.stamp.generation)
        if not generation:
            raise busy(self.location)
        done = threading.Event()
        renewal = threading.Thread(target=self._renew, args=(generation, done), daemon=True)
        renewal.start()
        try:
            yield
        finally:
            done.set()
            renewal.join()

    def _claim(self, generation: bytes) -> bytes:
        """The lease's new generation, which is empty if another process wrote it first."""
        return self._store.write(LOCK, secrets.token_hex(), if_equal=generation).result().generation

    def _renew(self, generation: bytes, done: threading.Event) -> None:
        while generation and not done.wait(_HEARTBEAT_SECONDS):
            with suppress(ValueError):
                generation = self._claim(generation)
        if generation:
            with suppress(ValueError):
                self._store.write(LOCK, b"", if_equal=generation).result()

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
