"""A folder that the user chose for results. Only what f2f wrote there for the same run and clips is replaced."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import Field

from f2f.core.errors import F2FError
from f2f.core.files import Folder, discard_partials, explained, file_sha256, replacing, sole_writer
from f2f.core.records import Record, parse, sha256, to_json
from f2f.trainer.run import Run


class _Ledger(Record):
    """Whose results a folder holds. It lies hidden beside them."""

    run: str
    origin: str
    """A hash of what the run was made from, which further training leaves as it is."""
    weights: str
    clips: str
    files: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """By name, the hashes of the last two versions, since a process can die just before it replaces a file."""

    def is_same_job(self, other: _Ledger) -> bool:
        same_run = self.weights == other.weights or (self.run, self.origin) == (other.run, other.origin)
        return same_run and self.clips == other.clips


class Results:
    def __init__(self, files: Folder, key: str, run: Run, clips: Iterable[str], overwrite: bool) -> None:
        self.files, self._key, self._overwrite, record = files, key, overwrite, run.record
        origin = run.header.manifest.basis, record.clips, record.init, record.settings.model, run.finest.seed
        self._ledger = _Ledger(
            run=run.files.location,
            origin=sha256(str(origin)),
            weights=sha256(run.header.manifest.detector + run.digest()),
            clips=sha256(str(sorted(set(clips)))),
        )
        self._before = None
        with suppress(F2FError):
            self._before = _Ledger.unsealed(parse(files.read(key), key), key)
        if self._before and self._before.is_same_job(self._ledger):
            self._ledger = self._ledger.model_copy(update={"files": self._before.files})

    @property
    def provenance(self) -> dict[str, str]:
        """For a result to say which run made it."""
        return {"run": self._ledger.run, "run_weights": self._ledger.weights[:16]}

    def claim(self, names: Sequence[str], unfinished: str) -> None:
        """Refuse, before any work, what would be lost. `unfinished` is where an interrupted command keeps its work."""
        discard_partials(self.files.path / unfinished)
        for name in names:
            self._require_ours(name)
            discard_partials(self.files.path / name)
        before, work = self._before, self.files.path / unfinished
        if (
            before
            and not before.files
            and not before.is_same_job(self._ledger)
            and work.exists()
            and work.stat().st_size
        ):
            self._refuse(f"{self.files.location} holds unfinished work {self._whose(before)}")
        self._save()

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A temporary path to write to, which then takes the name."""
        with replacing(self.files.path / name) as partial:
            yield partial
            self._require_ours(name)
            versions = (*self._ledger.files.get(name, ())[-1:], _hash(partial))
            self._ledger = self._ledger.model_copy(update={"files": self._ledger.files | {name: versions}})
            self._save()

    def _require_ours(self, name: str) -> None:
        path, before = self.files.path / name, self._before
        if not os.path.lexists(path):
            return
        if path.is_dir():
            raise F2FError(f"{path} is a folder. Pass another --out.")
        content = _hash(path) if path.is_file() and not path.is_symlink() else None
        if content in self._ledger.files.get(name, ()):
            return
        if before and content in before.files.get(name, ()):
            self._refuse(f"{path} is a result {self._whose(before)}")
        else:
            self._refuse(f"{path} exists, and is not a result that f2f recognises as its own and unchanged")

    def _whose(self, other: _Ledger) -> str:
        return "for other video" if other.clips != self._ledger.clips else f"of another run ({other.run})"

    def _refuse(self, cause: str) -> None:
        if not self._overwrite:
            raise F2FError(f"{cause}. Pass another --out, or --overwrite to replace it.")

    def _save(self) -> None:
        self.files.write(self._key, to_json(self._ledger.sealed()))


@contextmanager
def results_in(files: Folder, command: str, run: Run, clips: Iterable[str], overwrite: bool) -> Iterator[Results]:
    """As the only such command that writes there. `clips` are the hashes of their sources."""
    key = f".f2f-{command}.json"
    with sole_writer(files.path / key, files.location):
        yield Results(files, key, run, clips, overwrite)


def _hash(path: Path) -> str:
    with explained("read", path):
        return file_sha256(path).hex()
