"""Words as bags of hashed character n-grams, as in fastText (Bojanowski et al., 2017)."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby

import numpy as np

from rnnlab.data.sparse import check_hash_bits
from rnnlab.registry import ConfigError


@dataclass(frozen=True)
class Ngrams:
    min_ngram: int
    max_ngram: int
    hash_bits: int

    def __post_init__(self) -> None:
        check_hash_bits(self.hash_bits)
        if not 1 <= self.min_ngram <= self.max_ngram <= 16:
            raise ConfigError(
                f"data.min_ngram, data.max_ngram: must rise within 1 to 16, "
                f"got {self.min_ngram} and {self.max_ngram}"
            )

    @property
    def num_keys(self) -> int:
        return 1 << self.hash_bits

    def key(self, feature: str) -> int:
        return zlib.crc32(feature.encode()) % self.num_keys

    def keys(self, word: str) -> list[int]:
        """Of `<word>` as a whole, and of its pieces."""
        marked = f"<{word}>"
        lengths = range(self.min_ngram, min(self.max_ngram + 1, len(marked)))
        pieces = [marked[at : at + n] for n in lengths for at in range(len(marked) - n + 1)]
        return [self.key(piece) for piece in [marked, *pieces]]


def shape(word: str) -> str:
    """The runs of capitals, other letters and digits: `Xx-0` for `Covid-19`."""
    kinds = ("X" if c.isupper() else "x" if c.isalpha() else c for c in re.sub(r"\d", "0", word))
    return "".join(kind for kind, _ in groupby(kinds))


def pack_bags(bags: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The starts, keys and values that `gather_rows` takes. Every bag's values have norm one."""
    sizes = np.array([len(bag) for bag in bags])
    keys = np.fromiter(chain.from_iterable(bags), np.int32)
    return np.append(0, sizes.cumsum()), keys, (sizes.repeat(sizes) ** -0.5).astype(np.float32)
