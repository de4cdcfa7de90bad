"""A run's TensorBoard files.

PyTorch's `SummaryWriter` writes from a thread of its own, where a full disk goes unheard, and does
not tell how far it has written. A checkpoint needs to know, to take back what came after it.
"""

import os
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from rnnlab.run.folder import writing

_PREFIX = "events.out.tfevents."


def rewind(folder: Path, sizes: dict[str, int]) -> None:
    """Put the files back as they were when `Events.sizes` gave these."""
    for path in folder.glob(f"{_PREFIX}*"):
        if path.name not in sizes:
            path.unlink()
        elif not path.is_symlink() and path.stat().st_size > sizes[path.name]:
            os.truncate(path, sizes[path.name])


class Events:
    """A new file, for the events from `first_step` on."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self._path = folder / f"{_PREFIX}{time.time_ns()}"
        with writing(self._path):
            self._file = self._path.open("xb")
        self._records = RecordWriter(self._file)
        self._write(Event(file_version="brain.Event:2"))
        # Tells a TensorBoard that is already watching to forget what `rewind` has taken back.
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def add(self, summary: Summary, step: int) -> None:
        self._write(Event(step=step, summary=summary))

    def sizes(self) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in self._path.parent.glob(f"{_PREFIX}*")}

    def close(self) -> None:
        with writing(self._path):
            self._file.close()

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        with writing(self._path):
            self._records.write(event.SerializeToString())
            self._file.flush()
