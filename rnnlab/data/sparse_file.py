"""All the rows of a LIBSVM or Vowpal Wabbit file. A large one is mapped from the cache."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from rnnlab.data.cache import Append, cached, check_regular, in_memory
from rnnlab.data.files import is_compressed, read_blocks
from rnnlab.data.labels import Labels, LabelSummary
from rnnlab.data.sparse_text import Format, Piece, Summary, parse

_SMALL_BYTES = 4 << 20  # so much text parses in about the time that its cache takes to write
_LAYOUT = 1  # raise it whenever the same file would give other arrays
_ORDER = ("starts", "keys", "values", "label_starts", "labels", "weights", "bases")
_APPENDED_AS_IS = [name for name in _ORDER if not name.endswith("starts")]


class SparseFile(NamedTuple):
    """Row `i` has the entries from `starts[i]` to `starts[i + 1]`."""

    starts: np.ndarray
    keys: np.ndarray
    values: np.ndarray
    labels: Labels
    summary: Summary

    @classmethod
    def read(
        cls, path: Path, format: Format, hash_bits: int | None = None, encoding: str = "utf-8"
    ) -> Self:
        def build(append: Append) -> Any:
            summary, ends = Summary(), {"starts": 0, "label_starts": 0}
            append({name: np.zeros(1, np.int64) for name in ends})
            for piece in parse(read_blocks(path, encoding), path, format, hash_bits):
                summary.add(piece)
                arrays = piece.record._asdict()
                append({name: arrays[name] for name in _APPENDED_AS_IS})
                append({name: arrays[name][1:] + end for name, end in ends.items()})
                ends = {name: end + arrays[name][-1] for name, end in ends.items()}
            spellings = list(summary.labels.spellings.items())  # JSON's keys are strings
            summary.labels.spellings = {}
            return asdict(summary) | {"spellings": spellings}

        if check_regular(path).st_size < _SMALL_BYTES and not is_compressed(path):
            arrays, notes = in_memory(build)
        else:
            arrays, notes = cached(path, (_LAYOUT, format, hash_bits, encoding), build)
        labels = LabelSummary(**notes.pop("labels") | {"spellings": dict(notes.pop("spellings"))})
        return cls._assemble(
            dict.fromkeys(_APPENDED_AS_IS, np.empty(0)) | arrays, Summary(labels, **notes)
        )

    @classmethod
    def of_piece(cls, piece: Piece) -> Self:
        summary = Summary()
        summary.add(piece)
        return cls._assemble(piece.record._asdict(), summary)

    @classmethod
    def _assemble(cls, arrays: dict[str, np.ndarray], summary: Summary) -> Self:
        starts, keys, values, *rest = (arrays[name] for name in _ORDER)
        return cls(starts, keys, values, Labels._make([*rest, summary.labels]), summary)
