"""A run's learning curves, from its TensorBoard files."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from tensorboard.compat.proto.event_pb2 import Event

Curve = dict[int, float]

_HEADER, _FOOTER = 12, 4  # bytes around a record: its length and that's checksum, and its own


def read_curves(folder: Path, tags: Collection[str]) -> dict[str, Curve]:
    """By tag, the value at each step. A step that a resumed run took again has its later value."""
    curves: dict[str, Curve] = {tag: {} for tag in tags}
    for file in sorted(folder.glob("events.out.tfevents.*")):
        with suppress(OSError, DecodeError):  # a killed run's file may end anywhere
            for event in map(Event.FromString, _records(file.read_bytes())):
                for value in event.summary.value:
                    if value.tag in curves and math.isfinite(value.simple_value):
                        curves[value.tag][event.step] = value.simple_value
    return curves


def _records(content: bytes) -> Iterator[bytes]:
    """TensorBoard's own reader computes checksums in Python, too slowly for hundreds of runs."""
    start = 0
    while start < len(content):
        end = start + _HEADER + int.from_bytes(content[start : start + 8], "little")
        if end <= len(content):
            yield content[start + _HEADER : end]
        start = end + _FOOTER
