"""Between text, tokens and indices."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

Level = Literal["char", "word"]

UNKNOWN = "<unk>"
LINE_END = "\n"


def tokenize(text: str, level: Level) -> Sequence[str]:
    """Characters, or the words between white space. A line end is a token at both levels."""
    text = unicodedata.normalize("NFC", text)  # é is one token, however it was stored
    return text if level == "char" else re.findall(r"\S+|\n", text)


class Vocabulary:
    """The tokens that a model knows. `<unk>`, at index 0, stands for every other."""

    unknown = 0

    def __init__(self, tokens: Sequence[str], level: Level) -> None:
        self.tokens = list(tokens)
        self.level = level
        self.indices = {token: index for index, token in enumerate(tokens)}

    @classmethod
    def fit(cls, tokens: Iterable[str], level: Level, max_size: int | None = None) -> Self:
        """Keep the most frequent tokens, at most `max_size` with `<unk>`."""
        frequent = [token for token, _ in Counter(tokens).most_common() if token != UNKNOWN]
        return cls([UNKNOWN, *frequent][:max_size], level)

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, tokens: Iterable[str]) -> None:
        """Append those that are new. The others keep their indices."""
        for token in tokens:
            if self.indices.setdefault(token, len(self.tokens)) == len(self.tokens):
                self.tokens.append(token)

    def encode(self, tokens: Sequence[str]) -> Tensor:
        """The indices of `tokens`, after a line end: the context that predicts the first one."""
        indices = np.empty(len(tokens) + 1, dtype=np.int64)
        indices[0] = self.indices.get(LINE_END, self.unknown)
        indices[1:] = [self.indices.get(token, self.unknown) for token in tokens]
        return torch.from_numpy(indices)

    def extend(self, text: str, indices: Iterable[int]) -> str:
        """`text`, as it is, followed by the tokens at `indices`."""
        for token in (self.tokens[index] for index in indices):
            spaced = self.level == "word" and token != LINE_END and text[-1:].strip()
            text += f" {token}" if spaced else token
        return text
