"""Pretrained word vectors, from the text formats of GloVe, word2vec and fastText."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from rnnlab.data.files import lines_of, read_blocks
from rnnlab.registry import ConfigError

_HEADER = re.compile(r"(\d+) +(\d+)")
_DECIMAL = re.compile(r"[-+]?\d*\.\d+([eE][-+]?\d+)?")


class VectorFile:
    """Lines of a word and its numbers. word2vec puts `COUNT WIDTH` above them; GloVe does not."""

    def __init__(self, path: Path) -> None:
        self.path, self._lines = path, _filled_lines(path)
        if (first := next(self._lines, None)) is None:
            raise ConfigError(f"{path}: the file is empty")
        self._count = None
        if header := _HEADER.fullmatch(first[1].strip()):
            self._count, self.width = map(int, header.groups())
        else:
            self._lines = chain([first], self._lines)
            self.width = len(re.findall(" +", first[1]))
        if not self.width:
            raise ConfigError(f"{path}:{first[0]}: expected a word and numbers, split by spaces")

    def read(self, words: Sequence[str], extra: int) -> dict[str, np.ndarray]:
        """The vectors of those `words` that have one, and of the file's first `extra` others.

        A word with none takes that of its first spelling in another case. No other line's numbers
        are parsed or kept.
        """
        wanted, folded = set(words), {word.lower() for word in words}
        found: dict[str, np.ndarray] = {}
        similar: dict[str, np.ndarray] = {}
        count = 0
        for number, line in self._lines:
            count += 1
            word, numbers = self._split(number, line)
            if word not in found and (word in wanted or extra > 0):
                found[word] = self._parse(number, numbers)
                extra -= word not in wanted
            if (lower := word.lower()) in folded and lower not in similar:
                similar[lower] = found[word] if word in found else self._parse(number, numbers)
        if self._count not in (None, count):
            raise ConfigError(
                f"{self.path}: its first line promises {self._count:,} vectors, but it has "
                f"{count:,}. If you shortened the file yourself, correct or remove that line."
            )
        return {word: similar[word.lower()] for word in words if word.lower() in similar} | found

    def _split(self, number: int, line: str) -> tuple[str, str]:
        if line.count(" ") == self.width:
            word, _, numbers = line.partition(" ")
        else:  # some of GloVe's words hold spaces
            fields = re.split(" +", line)
            pieces = fields[: -self.width]
            if not pieces or any(map(_DECIMAL.fullmatch, pieces[1:])):
                raise ConfigError(
                    f"{self.path}:{number}: expected a word and {self.width} numbers, "
                    f"found {len(fields) - 1}"
                )
            word, numbers = " ".join(pieces), " ".join(fields[-self.width :])
        return unicodedata.normalize("NFC", word), numbers

    def _parse(self, number: int, numbers: str) -> np.ndarray:
        try:
            vector = np.array(numbers.split(" "), np.float32)
        except ValueError as error:
            raise ConfigError(f"{self.path}:{number}: {str(error)[:100]}") from error
        if not np.isfinite(vector).all():
            raise ConfigError(f"{self.path}:{number}: a number is not finite")
        return vector


def _filled_lines(path: Path) -> Iterator[tuple[int, str]]:
    lines = lines_of(block.replace("\t", " ") for block in read_blocks(path))
    try:
        for number, line in enumerate(lines, 1):
            if line := line.strip(" "):
                yield number, line
    except ConfigError as error:
        if not isinstance(error.__cause__, UnicodeError):
            raise
        raise ConfigError(  # `data.encoding` is that of the data's own files
            f"{path}: not UTF-8 text. Vectors in a binary format must first be saved as text."
        ) from error
