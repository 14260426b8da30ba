"""A level's measurements as they happen, as JSON lines and TensorBoard events."""

import json
import os
import time
from contextlib import suppress
from typing import Any

from f2f.storage.files import explained
from f2f.trainer.run import Run, log_key

_TAIL_BYTES = 4096


class Journal:
    def __init__(self, run: Run, level: int, kept_bytes: int, step: int) -> None:
        """Lines past `kept_bytes` come from after the checkpoint at `step`, and are dropped."""
        from tensorboard.compat.proto.event_pb2 import SessionLog

        self._lines = run.files.path / log_key(level)
        self._events = self._lines.with_name(f"events.out.tfevents.{time.time_ns()}.f2f")
        with explained("write", self._lines):
            self._lines.parent.mkdir(exist_ok=True)
            self._lines.touch()
            os.truncate(self._lines, min(kept_bytes, self.size))
        self._event(file_version="brain.Event:2")
        self._event(step=step + 1, session_log=SessionLog(status=SessionLog.START))  # TensorBoard drops them too

    @property
    def size(self) -> int:
        return self._lines.stat().st_size

    def add(self, step: int, **values: float | None) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        known = {name: value for name, value in values.items() if value is not None}
        with explained("write", self._lines), self._lines.open("a") as file:
            file.write(json.dumps({"step": step} | known) + "\n")
        scalars = [Summary.Value(tag=name, simple_value=value) for name, value in known.items()]
        self._event(step=step, summary=Summary(value=scalars))

    def _event(self, **fields: object) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with explained("write", self._events), self._events.open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


def entries(run: Run, level: int, *, tail: bool = False) -> list[dict[str, Any]]:
    """The journal's whole lines, or only the last few."""
    found = []
    with suppress(OSError), (run.files.path / log_key(level)).open("rb") as file:
        if tail:
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        for line in file:
            with suppress(ValueError):
                found.append(json.loads(line))
    return found
