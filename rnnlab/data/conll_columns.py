"""Which columns of a CoNLL file hold the word, further inputs and the label."""

from collections.abc import Sequence
from dataclasses import dataclass

from rnnlab.data.conll import CONLLU_COLUMNS, ConllFile, Sentence
from rnnlab.data.conll_labels import are_of_spans
from rnnlab.registry import ConfigError, suggest

Column = int | str


@dataclass(frozen=True)
class Columns:
    """As the config gives them: positions from 0, from the end if negative, or CoNLL-U's names."""

    word: Column | None
    features: Sequence[Column]
    label: Column | None

    def labelled(self, file: ConllFile) -> list[int]:
        """The positions of the word, the features and the label."""
        if file.width == 1:
            raise ConfigError(
                f"{file.path}: has one column; expected a token and its label on each line, with "
                "tabs or spaces between them"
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

    def check_label(
        self, file: ConllFile, opening: Sequence[Sentence], width: int, labels: Sequence[str]
    ) -> None:
        """Refuse to score predictions that follow the true labels. `width` is that of training."""
        if self.label is not None or file.is_conllu or file.width <= width:
            return
        known = [fields[width - 1] in labels for s in opening for fields in s.tokens.values()]
        if 2 * sum(known) > len(known):
            raise ConfigError(
                f"{file.path}: has {file.width} columns, and the training file had {width}; "
                "name the true labels with data.label_column, counting from 0"
            )

    def check_word(self, file: ConllFile, opening: Sequence[Sentence]) -> None:
        """Refuse to take labels, or the numbers of a sentence's tokens, for the words."""
        if self.word is not None or file.is_conllu:
            return
        tokens = [fields for sentence in opening for fields in sentence.tokens.values()]
        if are_of_spans({t[0] for t in tokens}) and not are_of_spans({t[-1] for t in tokens}):
            raise ConfigError(
                f"{file.path}: the first column holds labels. Name the columns, from 0, as in "
                "data.label_column=0 data.word_column=1."
            )
        sentence = max(opening, key=lambda sentence: len(sentence.tokens))
        firsts = [fields[0] for fields in sentence.tokens.values()]
        numberings = (list(map(str, range(start, start + len(firsts)))) for start in (0, 1))
        if file.width > 1 and len(firsts) > 1 and firsts in numberings:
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
