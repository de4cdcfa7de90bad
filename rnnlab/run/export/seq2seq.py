"""A model that writes a sequence: as it is trained, and in the two halves that decode."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from rnnlab.run.export.forms import Export, Form, named_leaves, state_inputs, with_tensors
from rnnlab.run.export.inputs import ROWS, SEQUENCE, Input, padding

_SOURCE, _REMEMBERED = ("source_time", "batch"), ("batch", "source_time")


def seq2seq_forms(model: Any, source: Tensor, previous: Tensor) -> Export:
    """`source` and `previous` are examples of the two sides' tokens."""
    reading = [
        Input("source", source, _SOURCE, "Indices into data.vocabulary.tokens."),
        padding(_SOURCE, "source_mask"),
    ]
    about = "Indices into data.target_vocabulary.tokens: what was written before."
    state, memory = model.encode(source, source >= 0)
    states = state_inputs(state, "The encoder's {name}, and then next_{name}.")
    memories = [
        padding(_REMEMBERED, name)
        if not leaf.is_floating_point()
        else Input(name, leaf, _REMEMBERED, "From the encoder, the same at every step.")
        for name, leaf in named_leaves("memory", memory).items()
    ]

    def whole(values: Sequence[Tensor]) -> dict[str, Tensor]:
        source, previous, source_mask = values
        return {"logits": model(source, previous, source_mask, None)}

    def encode(values: Sequence[Tensor]) -> dict[str, Tensor]:
        state, memory = model.encode(*values)
        return named_leaves("state", state) | named_leaves("memory", memory)

    def step(values: Sequence[Tensor]) -> dict[str, Tensor]:
        token, *rest = values
        logits, after = model.step(token, *with_tensors((state, memory), rest))
        return {"logits": logits} | named_leaves("next_state", after)

    given = [reading[0], Input("previous", previous, SEQUENCE, about), reading[1]]
    token = Input("token", previous.flatten(), ROWS, about)
    return Export(
        {
            "": Form(model, given, whole, "The logits of the token after each of `previous`."),
            ".encoder": Form(model, reading, encode, "What the decoder starts from."),
            ".step": Form(model, [token, *states, *memories], step, "One step of the decoder."),
        }
    )
