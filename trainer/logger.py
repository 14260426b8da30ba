"""A level's measurements as they happen, as JSON lines and TensorBoard events."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from f2f.core.files import explained
from f2f.trainer.run import LOG, Run

_TAIL_BYTES = 4096


class Logger:
    def __init__(self, path: Path, kept_bytes: int, step: int) -> None:
        """Lines past `kept_bytes` come from after the checkpoint at `step`, and are dropped."""
        from torch.utils.tensorboard import SummaryWriter

        self._lines = path
        with explained("write", path):
            path.parent.mkdir(exist_ok=True)
            path.touch()
            os.truncate(path, min(kept_bytes, self.size))
            self._events = SummaryWriter(path.parent, purge_step=step + 1, flush_secs=5)

    @property
    def size(self) -> int:
        return self._lines.stat().st_size

    def add(self, step: int, **values: float | None) -> None:
        known = {name: value for name, value in values.items() if value is not None}
        with explained("write", self._lines), self._lines.open("a") as file:
            file.write(json.dumps({"step": step} | known) + "\n")
            for name, value in known.items():
                self._events.add_scalar(name, value, step)

    def close(self) -> None:
        with explained("write", self._lines.parent):
            self._events.close()


def entries(run: Run, level: int, *, tail: bool = False) -> list[dict[str, Any]]:
    """The log's whole lines, or only the last few."""
    found = []
    with suppress(OSError), run.path(level, LOG).open("rb") as file:
        if tail:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        for line in file:
            with suppress(ValueError):
                found.append(json.loads(line))
    return found
