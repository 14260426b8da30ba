"""Checking, before work starts, that every node of a cluster sees the same folders as the driver."""

import secrets
from collections.abc import Sequence
from pathlib import Path

from f2f.core.errors import F2FError
from f2f.core.files import PARTIAL, Files, open_files
from f2f.core.pool import Pool


def require_shared(pool: Pool, files: Files) -> None:
    """A fresh token proves that it is the same place, not merely one with the same path."""
    if pool.on_cluster:
        key = f".{secrets.token_hex(8)}{PARTIAL}"
        files.write(key, b"")
        try:
            require_readable(pool, files, key)
        finally:
            files.delete(key)


def require_readable(pool: Pool, files: Files, key: str) -> None:
    if pool.on_cluster:
        expected = files.read(key)
        seen = pool.on_every_node(_read, files.location, key)
        _refuse({node: files.location for node, content in seen.items() if content != expected})


def require_paths(pool: Pool, paths: Sequence[Path]) -> None:
    if pool.on_cluster:
        _refuse({node: path for node, path in pool.on_every_node(_first_missing, paths).items() if path})


def _read(location: str, key: str) -> bytes | None:
    try:
        return open_files(location).read(key)
    except F2FError:
        return None


def _first_missing(paths: Sequence[Path]) -> str | None:
    return next((str(path) for path in paths if not path.exists()), None)


def _refuse(unseen: dict[str, str]) -> None:
    if unseen:
        faults = "; ".join(f"node {node} cannot see {path}" for node, path in unseen.items())
        raise F2FError(f"In the Ray cluster, {faults}. Use storage that every node mounts at the same path.")
