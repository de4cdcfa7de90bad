"""Precision, recall and F1 of labelled spans, by the rules of the CoNLL shared tasks."""

import re
from collections.abc import Sequence

import torch
from jaxtyping import Bool, Int
from torch import Tensor
from torchmetrics import Metric

# BILOU writes U and L for the S and E of IOBES, and BMES writes M for I.
_MARKED = re.compile(r"([BIESULM])(?:[-_](.+))?")
_OPENS, _CLOSES = "BSU", "ESUL"


def marks_spans(labels: Sequence[str]) -> bool:
    """Whether these are labels of chunks or entities, and not, say, parts of speech."""
    is_bare = "B" in labels and all(map(_MARKED.fullmatch, labels))
    return "O" in labels or is_bare or any(label.startswith(("B-", "I-")) for label in labels)


class SpanScores(Metric):
    """A span is right if its first token, last token and type all are.

    It opens at `B`, or wherever the type changes, so IOB1, IOB2 and IOBES need no telling apart.
    A label with no prefix, such as `PER`, is read as `I-PER`.
    """

    rules: Tensor
    hits: Tensor
    predicted: Tensor
    true: Tensor

    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__()
        types: dict[str | None, int] = {None: 0}  # outside any span
        rules = []
        for label in labels:
            prefix, name = (
                marked.groups("") if (marked := _MARKED.fullmatch(label)) else ("I", label)
            )
            kind = types.setdefault(None if label == "O" else name, len(types))
            rules.append([kind, prefix in _OPENS, prefix in _CLOSES])
        self.register_buffer("rules", torch.tensor(rules), persistent=False)
        for name in ("hits", "predicted", "true"):
            self.add_state(name, torch.tensor(0), "sum")

    def update(
        self,
        predicted: Int[Tensor, "time batch"],
        true: Int[Tensor, "time batch"],
        mask: Bool[Tensor, "time batch"],
    ) -> None:
        found, wanted = self._spans(predicted, mask), self._spans(true, mask)
        self.hits += ((found == wanted) & (wanted > 0)).sum()
        self.predicted += found.count_nonzero()
        self.true += wanted.count_nonzero()

    def compute(self) -> dict[str, Tensor]:
        hits = self.hits.double()
        return {
            "f1": 2 * hits / (self.predicted + self.true).clamp(min=1),
            "precision": hits / self.predicted.clamp(min=1),
            "recall": hits / self.true.clamp(min=1),
        }

    def _spans(self, labels: Tensor, mask: Tensor) -> Tensor:
        """At the last token of each span, a number for its type and first token; elsewhere 0."""
        kinds, opens, closes = self.rules[labels].unbind(-1)
        kinds = kinds * mask
        cuts = (kinds[1:] != kinds[:-1]) | (opens[1:] + closes[:-1] > 0)
        edge = torch.ones_like(mask[:1])
        steps = torch.arange(len(labels), device=labels.device)[:, None]
        firsts = (steps * torch.cat([edge, cuts])).cummax(0).values
        return (kinds * len(labels) + firsts) * (torch.cat([cuts, edge]) & (kinds > 0))
