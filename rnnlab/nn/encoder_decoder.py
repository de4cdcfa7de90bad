"""A model that reads one sequence and writes another."""

from typing import Any

from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from rnnlab.nn.attention import Attention, Memory
from rnnlab.nn.bridge import Bridge, BridgeKind, initial_state
from rnnlab.nn.cells.base import State
from rnnlab.nn.parts import check_causal, holds_recurrence, is_batch_first, run_layer
from rnnlab.nn.state import conform, suit


class EncoderDecoder(nn.Module):
    """`decoder` starts from the state that `encoder` ends in (Sutskever et al., 2014).

    Both take `[time, batch, ...]`. The decoder reads the tokens written so far; its outputs go
    through `attention`, if there is one, and `head` gives the next token's logits. Attention
    feeds no state, so the decoder's loop compiles as it would alone.

    >>> from rnnlab.nn import GRUCell, LSTMCell, Recurrent, Sequential
    >>> def reader(cell):
    ...     return Sequential([nn.Embedding(9, 4), Recurrent(cell, "eager")])
    >>> import torch
    >>> model = EncoderDecoder(reader(GRUCell(4, 5)), reader(LSTMCell(4, 6)), nn.Linear(6, 9))
    >>> model(torch.ones(7, 2, dtype=int), torch.ones(3, 2, dtype=int)).shape
    torch.Size([3, 2, 9])
    """

    def __init__(
        self,
        encoder: nn.Module,
        decoder: nn.Module,
        head: nn.Module,
        attention: Attention | None = None,
        bridge: BridgeKind = "auto",
    ) -> None:
        super().__init__()
        if not holds_recurrence(decoder):
            raise ValueError("the decoder needs a recurrent layer")
        if holds_recurrence(head):
            raise ValueError("the head sees one step at a time; put recurrence in the decoder")
        check_causal(decoder, "a decoder")
        if is_batch_first(encoder) or is_batch_first(decoder):
            raise ValueError("both sides get [time, batch], so nothing may be batch_first")
        if attention is not None and getattr(encoder, "changes_steps", False):
            raise ValueError("attention needs the encoder's output for each step of the source")
        self.encoder = encoder
        self.bridge = Bridge(encoder, decoder, bridge)
        self.decoder = decoder
        self.attention = attention
        self.head = head
        if attention is None and self.bridge.kind == "none":
            raise ValueError("with no attention and no state to hand over, the source goes unread")

    def forward(
        self,
        source: Int[Tensor, "source batch"],
        previous: Int[Tensor, "time batch"],
        source_mask: Bool[Tensor, "source batch"] | None = None,
        mask: Bool[Tensor, "time batch"] | None = None,
    ) -> Float[Tensor, "time batch vocabulary"]:
        """The logits of the token after each of `previous`."""
        return self.decode(previous, *self.encode(source, source_mask), mask)[0]

    def encode(self, source: Tensor, mask: Tensor | None = None) -> tuple[State, Memory | None]:
        """The decoder's first state, and what it attends to."""
        encoded, final = run_layer(self.encoder, source, mask=mask)
        batch = source.shape[1]
        final = conform(final, initial_state(self.encoder, batch))  # A dict's order may differ.
        state = self.bridge(final, suit(initial_state(self.decoder, batch), encoded))
        return state, None if self.attention is None else self.attention.remember(encoded, mask)

    def decode(
        self, previous: Tensor, state: State, memory: Memory | None, mask: Tensor | None = None
    ) -> tuple[Tensor, State]:
        """Logits for any number of steps, and the state to go on from."""
        y, state = run_layer(self.decoder, previous, state=state, mask=mask)
        return self.head(y if self.attention is None else self.attention(y, memory)), state

    def step(
        self, token: Int[Tensor, " batch"], state: State, memory: Memory | None
    ) -> tuple[Float[Tensor, "batch vocabulary"], State]:
        logits, state = self.decode(token[None], state, memory)
        return logits[0], state

    def halves(self) -> tuple[nn.Module, nn.Module]:
        """`encode` and `step` as modules that share this one's weights, for exporters."""
        return _Method(self, "encode"), _Method(self, "step")


class _Method(nn.Module):
    def __init__(self, model: nn.Module, name: str) -> None:
        super().__init__()
        self.model, self.name, self.training = model, name, model.training

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.model, self.name)(*args, **kwargs)
