"""Comparing every stored byte with what the records say was written."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from f2f.core.errors import DamagedError
from f2f.core.records import parse, sha256
from f2f.storage import layout
from f2f.storage.arrays import clip_metadata, shard_keys
from f2f.storage.catalog import Catalog
from f2f.storage.header import Header, shared_files
from f2f.storage.nodes import same_file
from f2f.storage.records import Block, Clip, folder_stem


@dataclass(frozen=True)
class Damage:
    """One fault. `level` names an array, as `p2` or `objectness`, and `block` counts runs of eight stored frames."""

    file: str
    problem: str
    clip: str | None = None
    level: str | None = None
    block: int | None = None

    def __str__(self) -> str:
        subject = ", ".join(part for part in (self.clip and f"clip {self.clip!r}", self.level) if part)
        return f"{subject or 'store'}: {self.file} {self.problem}"


def check_header(header: Header) -> Iterator[Damage]:
    try:
        header.detector()
    except DamagedError:
        yield Damage(layout.DETECTOR, "is missing or altered")
    try:
        files = shared_files(header.manifest, header.basis)
    except DamagedError:
        yield Damage(layout.BASIS, "is missing or altered")
    else:
        if header.manifest.version == 1:  # its root has no backup to be compared with, and has passed its checksum
            del files[layout.ROOT]
        yield from _check_files(header, files)


def repair_header(header: Header, detector: Callable[[], bytes] | None) -> Header:
    """Write again what can be derived or copied, in today's format, and the detector if the same one is at hand.

    Other damage is raised.
    """
    try:
        header.detector()
    except DamagedError:
        if not detector or sha256(data := detector()) != header.manifest.detector_file:
            raise
        header.files.write(layout.DETECTOR, data)
    manifest = header.manifest.model_copy(update={"version": layout.FORMAT_VERSION})
    files = shared_files(manifest, header.basis)
    for damage in _check_files(header, files):
        header.files.write(damage.file, files[damage.file])
    return Header(header.files, manifest)


def check_clip(catalog: Catalog, name: str) -> Iterator[Damage]:
    try:
        clip = catalog.record(name)
    except DamagedError:
        yield Damage(layout.record_key(name), "fails its checksum", name)
        return
    yield from _check_files(catalog.header, clip_metadata(catalog.manifest, clip), name)
    yield from check_blocks(catalog.header, clip, dict(enumerate(clip.blocks)))


def check_blocks(header: Header, clip: Clip, blocks: Mapping[int, Block]) -> Iterator[Damage]:
    for number, block in blocks.items():
        for name, key in shard_keys(header.manifest, clip, number).items():
            data, written = header.files.read(key), block.shards[name]
            if data is None:
                yield Damage(key, "is missing", clip.name, name, number)
            elif len(data) != written.bytes:
                yield Damage(key, f"has {len(data)} of its {written.bytes} bytes", clip.name, name, number)
            elif sha256(data) != written.sha256:
                yield Damage(key, "fails its checksum", clip.name, name, number)


def check_unfinished(catalog: Catalog) -> Iterator[Damage]:
    """Clips that have data but no record: their extraction was cut short, is under way, or the record is lost."""
    whole = {folder_stem(name) for name in catalog.clips}
    for key in sorted(catalog.files.walk(layout.CLIPS)):
        if key.count("/") == 2 and key.endswith("/zarr.json") and key.partition("-")[0] not in whole:
            name = None
            with suppress(DamagedError):
                name = parse(catalog.files.read(key), key).get("attributes", {}).get("name")
            yield Damage(key.removesuffix("/zarr.json"), "is unfinished: extract its source, or delete it", name)


def _check_files(header: Header, expected: Mapping[str, bytes], clip: str | None = None) -> Iterator[Damage]:
    for key, data in expected.items():
        if not same_file(key, header.files.read(key), data):
            yield Damage(key, "is missing or altered", clip)
