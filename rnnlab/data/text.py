"""Running text, for language models."""

from collections.abc import Collection, Sequence
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from rnnlab.data.base import DataModule, Split
from rnnlab.data.files import read_text
from rnnlab.data.vocabulary import LINE_END, UNKNOWN, Level, Vocabulary, tokenize
from rnnlab.data.windows import Windows
from rnnlab.registry import ConfigError

# A row starts with no context, which costs a few nats. Rows this long keep the effect on a mean
# near 0.001, and a shorter text is scored as one sequence.
_SHORTEST_SCORED_ROW = 4096


class TextData(DataModule):
    """Characters or words of plain text; without `train`, the Python reference manual."""

    vocabulary: Vocabulary
    predicts_vocabulary = True  # so that pretrained vectors add no word to it

    def __init__(
        self,
        train: Path | None = None,
        val: Path | None = None,
        test: Path | None = None,
        level: Level = "char",
        batch_size: int = 32,
        unroll: int = 64,
        val_fraction: float = 0.1,
        eval_batch_size: int = 32,
        max_vocabulary_size: int | None = None,
        encoding: str = "utf-8",
    ) -> None:
        super().__init__()
        if unroll < 1:
            raise ConfigError(f"data.unroll: must be at least 1, got {unroll}")
        if not 0 < val_fraction < 1:
            raise ConfigError(f"data.val_fraction: must lie between 0 and 1, got {val_fraction}")
        if max_vocabulary_size == 1:
            raise ConfigError("data.max_vocabulary_size: must be at least 2, as it counts <unk>")
        self.files = {"train": train, "val": val, "test": test}
        self.level = level
        self.batch_size = batch_size
        self.unroll = unroll
        self.val_fraction = val_fraction
        self.eval_batch_size = eval_batch_size
        self.max_vocabulary_size = max_vocabulary_size
        self.encoding = encoding
        self._summaries: list[str] = []

    def read(self, splits: Collection[Split]) -> None:
        tokens = self._read_tokens(splits)
        if not hasattr(self, "vocabulary"):
            self.vocabulary = Vocabulary.fit(tokens["train"], self.level, self.max_vocabulary_size)
        for split in (split for split in splits if split in tokens):
            indices, length = self.vocabulary.encode(tokens[split]), len(tokens[split])
            self.batches[split] = Windows(indices, self._rows(split, length), self.unroll)
            spelt_out = tokens[split].count(UNKNOWN) if self.level == "word" else 0
            unknown = int((indices[1:] == Vocabulary.unknown).sum()) - spelt_out
            note = f" ({unknown:,} unknown)" if unknown else ""
            self._summaries.append(f"{length:,} {split}{note}")

    def describe(self) -> str:
        unit = "characters" if self.level == "char" else "words"
        return f"{unit}: {', '.join(self._summaries)}; vocabulary of {len(self.vocabulary):,}"

    def state_dict(self) -> dict[str, Any]:
        return {"tokens": self.vocabulary.tokens, "level": self.level}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["level"] != self.level:
            raise ConfigError(f"data.level: this run was trained with {state_dict['level']!r}")
        self.vocabulary = Vocabulary(**state_dict)

    def _read_tokens(self, splits: Collection[Split]) -> dict[Split, Sequence[str]]:
        held_out = self.files["val"] is None
        tokens: dict[Split, Sequence[str]] = {
            split: self._read_split(split)
            for split in splits
            if split != "train" and self.files[split] is not None
        }
        if "train" in splits or ("val" in splits and held_out):
            tokens["train"] = whole = self._read_split("train")
            if held_out:
                cut = min(int(len(whole) * (1 - self.val_fraction)), len(whole) - 1)
                tokens["train"], tokens["val"] = whole[:cut], whole[cut:]
        return tokens

    def _read_split(self, split: Split) -> Sequence[str]:
        file = self.files[split]
        try:
            text = _python_manual() if file is None else self._read_file(Path(file))
        except ConfigError as error:
            raise ConfigError(f"data.{split}: {error}") from error
        if self.level == "word" and not text.endswith(LINE_END):
            text += LINE_END  # the last sentence ends like every other
        return tokenize(text, self.level)

    def _read_file(self, path: Path) -> str:
        text = read_text(path, self.encoding)
        if not text.strip():
            raise ConfigError(f"{path}: the file is empty")
        return text

    def _rows(self, split: Split, length: int) -> int:
        if split != "train":
            return max(1, min(self.eval_batch_size, length // _SHORTEST_SCORED_ROW))
        if length < self.batch_size:
            raise ConfigError(
                f"data.train: {self.files['train']}: {length} tokens to train on are too few "
                f"for data.batch_size={self.batch_size}"
            )
        return self.batch_size


def _python_manual() -> str:
    """Each paragraph once: the topics quote one another, which would leak into the validation.

    Tables are left out, or samples would be mostly their rules.
    """
    paragraphs = "\n".join(topics.values()).split("\n\n")
    return "\n\n".join(dict.fromkeys(p for p in paragraphs if "+---" not in p))
