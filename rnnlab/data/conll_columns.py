"""Which columns of a CoNLL file hold the word, further inputs and the label."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rnnlab.data.conll import CONLLU_COLUMNS, ConllFile, Sentence
from rnnlab.registry import ConfigError, suggest

Column = int | str

_HEADING = re.compile(r"(.*[\W_])?(labels?|tags?|class|chunk|entity|ner|[ux]?pos|bio|iob)", re.I)


@dataclass(frozen=True)
class Columns:
    """As the config gives them: positions from 0, from the end if negative, or CoNLL-U's names."""

    word: Column | None
    features: Sequence[Column]
    label: Column | None

    def labelled(self, file: ConllFile, trained_width: int | None) -> list[int]:
        """The positions of the word, the features and the label."""
        if file.width == 1:
            raise ConfigError(
                f"{file.path}: has one column; expected a token and its label on each line, with "
                "tabs or spaces between them"
            )
        is_wider = not file.is_conllu and file.width > (trained_width or file.width)
        if is_wider and self.label is None:  # its last column may be a prediction
            raise ConfigError(
                f"{file.path}: has {file.width} columns, and the training file had "
                f"{trained_width}; name the true labels with data.label_column, counting from 0"
            )
        *inputs, label = positions = self._positions(file, file.width)
        if label in inputs:
            key = "word_column" if label == inputs[0] else "feature_columns"
            raise ConfigError(f"{file.path}: data.{key} and data.label_column both name {label}")
        return positions

    def unlabelled(self, file: ConllFile, trained_width: int) -> list[int]:
        """Likewise, in a file that may have lost its labels' column."""
        if file.is_conllu:
            return self._positions(file, file.width)
        *inputs, label = self._positions(file, max(file.width, trained_width), trained_width)
        if file.width == 1 and not self.features:
            return [0, label]
        if file.width < trained_width:
            inputs = [position - (position > label) for position in inputs]
        if max(inputs) >= file.width:
            raise ConfigError(
                f"{file.path}: has {file.width} column(s), but the model reads the columns "
                f"{inputs}, counting from 0 (data.word_column and data.feature_columns)"
            )
        return [*inputs, label]

    def check_word(self, file: ConllFile, sentence: Sentence) -> None:
        """Refuse to take the numbers of a sentence's tokens for its words."""
        firsts = [fields[0] for fields in sentence.tokens.values()]
        numberings = (list(map(str, range(start, start + len(firsts)))) for start in (0, 1))
        if self.word is None and not file.is_conllu and len(firsts) > 1 and firsts in numberings:
            raise ConfigError(
                f"{file.path}:{sentence.first_line}: the first column counts the tokens. Name the "
                "words' column, from 0, as in data.word_column=1."
            )

    def _positions(self, file: ConllFile, width: int, end: int | None = None) -> list[int]:
        word, label = ("form", "upos") if file.is_conllu else (0, -1)
        columns = [
            ("word_column", word if self.word is None else self.word),
            *(("feature_columns", feature) for feature in self.features),
            ("label_column", label if self.label is None else self.label),
        ]
        return [_position(*column, file, width, end or width) for column in columns]


def is_heading(label: str) -> bool:
    """Whether a label is spelt as the heading of a column of labels often is."""
    return _HEADING.fullmatch(label) is not None


def _position(key: str, column: Column, file: ConllFile, width: int, end: int) -> int:
    if isinstance(column, str):
        if column.lower() not in CONLLU_COLUMNS:
            advice = f"Give a position, or a name of CoNLL-U. {suggest(column, CONLLU_COLUMNS)}"
            raise ConfigError(f"data.{key}: no column {column!r}. {advice}")
        if not file.is_conllu and end != len(CONLLU_COLUMNS):
            raise ConfigError(f"data.{key}: {file.path} is not CoNLL-U, so give a position from 0")
        return CONLLU_COLUMNS.index(column.lower())
    if type(column) is not int or not -end <= column < width:
        raise ConfigError(f"data.{key}: {file.path} has columns 0 to {width - 1}, not {column!r}")
    return column + end if column < 0 else column
