"""Rows of sparse features, from LIBSVM or Vowpal Wabbit text."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rnnlab.data.cache import check_regular
from rnnlab.data.files import read_blocks
from rnnlab.data.generated import clicks
from rnnlab.data.labelled import Batch, LabelledData
from rnnlab.data.sparse_file import SparseFile
from rnnlab.data.sparse_text import Format, detect_format, parse
from rnnlab.kernels.cpu.gather import gather_rows
from rnnlab.kernels.cpu.text import LARGEST_KEY
from rnnlab.nn import SparseRows
from rnnlab.registry import ConfigError

_VOWPAL_BITS = 18  # Vowpal Wabbit's own default
# LIBSVM keys are hashed if a table that reached the largest would outgrow both of these.
_HUGE_KEY_BITS = 20
_KEYS_PER_ENTRY = 4


def check_hash_bits(bits: int | None) -> None:
    if bits is not None and not 1 <= bits <= 30:
        raise ConfigError(f"data.hash_bits: must be from 1 to 30, got {bits}")


class SparseData(LabelledData[SparseFile]):
    """LIBSVM, SVMlight or Vowpal Wabbit text; without `train`, generated clicks on adverts.

    With `scale`, the values of a key are divided by their root mean square in training, where
    that exceeds one. Small values, such as TF-IDF weights, keep their proportions.
    """

    scoring_batch_size = 8192

    def __init__(
        self,
        format: Format | None = None,
        hash_bits: int | None = None,
        scale: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        check_hash_bits(hash_bits)
        self.format, self.hash_bits, self.scale = format, hash_bits, scale
        self.scales: Tensor | None = None

    def example(self) -> SparseRows:
        return SparseRows.from_lists([[0, self.num_keys - 1], [], [0]])

    def read_unlabelled(self, path: Path) -> Iterator[tuple[Batch, list[str]]]:
        assert self.format is not None
        for piece in parse(read_blocks(path, self.encoding), path, self.format, self.hash_bits):
            yield from self._unlabelled(SparseFile.of_piece(piece), piece.tags())

    def describe(self) -> str:
        hashed = f", hashed to {self.hash_bits} bits" if self.hash_bits else ""
        scaled = ", scaled" if self.scales is not None else ""
        return f"{super().describe()}; {self.format}{hashed}{scaled}"

    def state_dict(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in ("format", "hash_bits", "scale")}
        return super().state_dict() | {"options": options, "scales": self.scales}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._restore_options(state_dict["options"])
        self.scales = state_dict["scales"]

    def _read_examples(self, path: Path | None) -> SparseFile:
        is_first = not hasattr(self, "num_keys")
        if path is None:
            self.format = "libsvm"
            return SparseFile.of_piece(*parse([clicks()], "generated", "libsvm", self.hash_bits))
        check_regular(path)
        self.format = self.format or detect_format(read_blocks(path, self.encoding))
        if self.format == "vw":
            self.hash_bits = self.hash_bits or _VOWPAL_BITS
        file = SparseFile.read(path, self.format, self.hash_bits, self.encoding)
        most_keys = min(max(1 << _HUGE_KEY_BITS, _KEYS_PER_ENTRY * len(file.keys)), LARGEST_KEY)
        if is_first and not self.hash_bits and file.summary.largest_key >= most_keys:
            self.hash_bits = _HUGE_KEY_BITS
            return self._read_examples(path)
        return file

    def _fit_inputs(self, examples: SparseFile, rows: Iterable[np.ndarray]) -> None:
        self.num_keys = 1 << self.hash_bits if self.hash_bits else examples.summary.largest_key + 1
        if self.scale and examples.summary.largest_value > 1:
            squares, counts = torch.zeros(2, self.num_keys, dtype=torch.float64)
            for part in rows:
                keys, values, *_ = self._inputs(examples, part)
                squares.index_add_(0, keys, values.double().square())
                counts.index_add_(0, keys, (values != 0).double())
            self.scales = (squares / counts.clamp(min=1)).clamp(min=1).rsqrt().float()

    def _inputs(self, examples: SparseFile, rows: np.ndarray) -> Batch:
        keys, values, sizes = gather_rows(examples.starts, examples.keys, examples.values, rows)
        if examples.summary.largest_key >= self.num_keys:  # keys beyond training's add nothing
            known = keys < self.num_keys
            sizes = torch.repeat_interleave(sizes)[known].bincount(minlength=len(rows))
            keys, values = keys[known], values[known]
        if self.scales is not None:
            values *= self.scales.index_select(0, keys)
        return Batch(keys, values, sizes)

    def _row_bytes(self, examples: SparseFile) -> float:
        return 32 + (examples.keys.nbytes + examples.values.nbytes) / examples.labels.rows
