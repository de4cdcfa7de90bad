"""Files with a token on each line and a blank line after each sentence: CoNLL and CoNLL-U."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from rnnlab.data.files import lines_of
from rnnlab.registry import ConfigError

LONGEST_LINE = 100_000
LONGEST_SENTENCE = 10_000
"""In lines. A batch is padded to its longest sentence."""
CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

_DOCUMENT_START = "-DOCSTART-"
# A word's number, the range of a multiword token, or the number of an empty node.
_CONLLU_ID = re.compile(r"\d+([-.]\d+)?")
_METADATA = re.compile(r"# ?[\w.]+( id)? = ")
_QUOTED = re.compile(r'".+"')


@dataclass
class Sentence:
    """Lines as the file has them, up to and with the one that ends the sentence."""

    first_line: int
    lines: list[str] = field(default_factory=list)
    tokens: dict[int, list[str]] = field(default_factory=dict)
    """The fields of those lines that are tokens, by their place in `lines`."""


class ConllFile:
    """One pass over a file, given as blocks of whole lines. Its first token shows its layout."""

    def __init__(
        self, blocks: Iterable[str], path: Path, comment: str | None = None, header: bool = False
    ) -> None:
        self.path, self._comment, self._header = path, comment, header
        self._has_tabs = False
        lines = lines_of(blocks)
        self.heading: list[str] = []
        opening: list[str] = []
        fields: list[str] = []
        for line in lines:
            opening.append(line)
            if header and not self.heading:
                self.heading = self._fields(line) or []
            elif not line.startswith("#") and (fields := self._fields(line) or []):
                self._has_tabs = "\t" in line.strip()
                break
        self._lines = chain(opening, lines)
        self.is_conllu = ".conllu" in map(str.lower, path.suffixes) or (
            len(fields) == len(CONLLU_COLUMNS) and _CONLLU_ID.fullmatch(fields[0]) is not None
        )
        if self.is_conllu:
            self.width, self._comment = len(CONLLU_COLUMNS), comment or "#"
        else:  # where `#` may be a word
            tokens = filter(None, map(self._fields, opening))
            self.width = len(fields or next(tokens, []))

    def keep_heading(self) -> None:
        """Read it as a token after all."""
        self.heading, self._header = [], False

    def __iter__(self) -> Iterator[Sentence]:
        """Every line is in one sentence, so a sentence may have no token."""
        sentence, header = Sentence(1), self._header
        for number, line in enumerate(self._lines, 1):
            if len(line) > LONGEST_LINE:
                raise ConfigError(f"{self.path}:{number}: longer than {LONGEST_LINE:,} characters")
            if fields := self._fields(line):
                if not header and self._is_word(fields, number):
                    sentence.tokens[len(sentence.lines)] = fields
                header = False
            sentence.lines.append(line)
            if fields == []:
                yield sentence
                sentence = Sentence(number + 1)
            elif len(sentence.lines) > LONGEST_SENTENCE:
                raise ConfigError(
                    f"{self.path}:{sentence.first_line}: this sentence has more than "
                    f"{LONGEST_SENTENCE:,} lines; put a blank line after each sentence"
                )
        yield sentence

    def labelled(self, sentence: Sentence, labels: Sequence[str], column: int) -> Iterator[str]:
        """The sentence's lines with `labels`: in `column` of CoNLL-U, or else in one more."""
        by_place = dict(zip(sentence.tokens, labels, strict=True))
        for place, line in enumerate(sentence.lines):
            if self.is_conllu and place in by_place:
                fields = sentence.tokens[place]
                yield "\t".join([*fields[:column], by_place[place], *fields[column + 1 :]])
            elif place in by_place or (line.startswith(_DOCUMENT_START) and not self.is_conllu):
                line = line.rstrip(" \t")
                gap = "\t" if "\t" in line or self.width == 1 else " "
                yield f"{line}{gap}{by_place.get(place, 'O')}"
            else:
                yield line

    def _fields(self, line: str) -> list[str] | None:
        """None for a comment, and no fields for a line that ends a sentence."""
        if self._comment and line.startswith(self._comment):
            return None
        if line.startswith("#") and "\t" not in line and (self._has_tabs or _METADATA.match(line)):
            return None
        return [] if line.startswith(_DOCUMENT_START) else _split(line)

    def _is_word(self, fields: list[str], number: int) -> bool:
        if len(fields) != self.width:
            reason, advice = "in CoNLL-U", ""
            if not self.is_conllu:
                reason = "the first word has"
                advice = " data.header=true skips a title, and data.comment=PREFIX comments."
            raise ConfigError(
                f"{self.path}:{number}: expected {self.width} column(s), as {reason}, but found "
                f"{len(fields)}. Each line holds one token, with tabs or spaces between its "
                f"columns.{advice}"
            )
        if self.is_conllu and not _CONLLU_ID.fullmatch(fields[0]):
            raise ConfigError(f"{self.path}:{number}: {fields[0][:40]!r} is no ID of CoNLL-U")
        return not self.is_conllu or fields[0].isdigit()


def _split(line: str) -> list[str]:
    """At tabs if there are any, so that a word may then hold spaces."""
    line = line.strip(" \t")
    parts = line.split("\t" if "\t" in line else " ")
    if "\t" in line and " " in line:
        parts = [part.strip(" ") for part in parts]
    fields = list(filter(None, parts)) if line.strip() else []
    if line.startswith('"') and len(fields) > 1 and all(map(_QUOTED.fullmatch, fields)):
        return [text[1:-1].replace('""', '"') for text in fields]  # as R and spreadsheets may
    return fields
