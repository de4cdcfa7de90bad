"""What the labels of a CoNLL file show of it: a heading, the order of its columns, its scheme."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from rnnlab.data.conll import ConllFile, Sentence
from rnnlab.data.tagged_text import TaggedText
from rnnlab.registry import ConfigError

_HEADING = re.compile(r"(.*[\W_])?(labels?|tags?|class|chunk|entity|ner|[ux]?pos|bio|iob)", re.I)
_OF_SPANS = re.compile(r"O|[BIESUL]-.+")


def is_heading(label: str, others: Sequence[str] = ()) -> bool:
    """Whether a label is spelt as headings often are, or in another manner than all `others`."""
    if _HEADING.fullmatch(label):
        return True
    if are_of_spans(others):
        return not _OF_SPANS.fullmatch(label)
    return len(others) > 2 and all(o == o.upper() for o in others) and label != label.upper()


def are_of_spans(texts: Collection[str]) -> bool:
    return len(texts) > 1 and all(map(_OF_SPANS.fullmatch, texts))


def span_scheme(text: TaggedText) -> str | None:
    """IOB1 or IOB2, if the spans that follow no other span all open with the same letter."""
    letters = np.array([label[:2] for label in text.column(-1)])
    follows_none = np.append(True, letters[:-1] == "O")
    follows_none[text.lengths.cumsum()[:-1]] = True
    openers = set(letters[follows_none].tolist()) - {"O"}
    return {"I-": "IOB1", "B-": "IOB2"}.get(openers.pop()) if len(openers) == 1 else None


def check_header(
    file: ConllFile, text: TaggedText, column: int, trained: list[str], header: bool | None
) -> None:
    """Neither may a heading pass for a token, nor a token for a heading."""
    first = text.spellings[-1][0]
    is_alone = text.codes[1:, -1].all() and first not in trained
    if header is None and is_alone and is_heading(first, text.spellings[-1][1:]):
        raise ConfigError(
            f"{file.path}: only the first token has the label {first!r}. Set data.header=true "
            "to skip that line, or data.header=false to keep it."
        )
    if len(file.heading) == file.width and file.heading[column] in text.spellings[-1] + trained:
        raise ConfigError(f"{file.path}: its first line is a token, so set data.header=false")


def check_not_prose(
    file: ConllFile, sentences: list[Sentence], labels: list[str], trained_width: int
) -> None:
    """Lines of text that differ in their number of words have been refused already."""
    lines = [fields for sentence in sentences for fields in sentence.tokens.values()]
    is_odd = not file.is_conllu and file.width > (trained_width if lines[1:] else 2)
    columns = zip(*lines, strict=True)
    if is_odd and not any(2 * sum(map(set(labels).__contains__, c)) > len(c) for c in columns):
        raise ConfigError(
            f"{file.path}: expected a token on each line, not a whole sentence. If these are "
            f"{file.width} columns, name that of the words, as in data.word_column=0."
        )
