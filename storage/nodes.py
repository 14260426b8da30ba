"""Zarr groups and array metadata, made by zarr-python in memory. The store writes them, durably and under its lock."""

import json
from functools import lru_cache
from typing import Any

from f2f.core.records import to_json

METADATA = "zarr.json"


def group(**attributes: Any) -> bytes:
    import zarr

    made: dict[str, Any] = {}
    zarr.create_group(made, attributes=attributes)
    return _files(made)[METADATA]


def array(**options: Any) -> dict[str, bytes]:
    """By key, the files of `zarr.create_array(**options)`."""
    import zarr

    made: dict[str, Any] = {}
    zarr.create_array(made, chunk_key_encoding={"name": "default", "separator": "."}, **options)
    return _files(made)


def same_file(key: str, found: bytes | None, expected: bytes) -> bool:
    """Metadata need only mean the same, since versions of zarr-python and of f2f spell it differently."""
    if found == expected or found is None or not key.endswith(".json"):
        return found == expected
    return _meaning(found) == _meaning(expected)


def _files(made: dict[str, Any]) -> dict[str, bytes]:
    files = {key: buffer.to_bytes() for key, buffer in made.items()}
    return files | {METADATA: to_json(json.loads(files[METADATA]))}


@lru_cache(256)
def _meaning(metadata: bytes) -> str | None:
    import zarr
    from zarr.buffer.cpu import Buffer

    try:
        return repr(zarr.open(store={METADATA: Buffer.from_bytes(metadata)}, mode="r").metadata)
    except Exception:  # damaged JSON fails in many types
        return None
