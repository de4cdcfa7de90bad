"""One run of a cell over a sequence: its arguments, and the step that every back end shares."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from rnnlab.nn.cells.base import Cell, State
from rnnlab.nn.draws import Draws
from rnnlab.nn.scope import scoped
from rnnlab.nn.state import conform, select
from rnnlab.nn.tape import Tape, per_row


@dataclass
class Loop:
    """`sequences` holds `x`, and perhaps the flags `mask`, `reset` and `clear` (a reset to zero).

    `constants` may hold `initial`, the state after a reset, and `seed`, for what is drawn once. Its
    keys `tape` and `states` only ask for more outputs. A plan is keyed by which of these are there.
    """

    cell: Cell
    sequences: dict[str, Any]
    state: State
    constants: dict[str, Any]
    recompute: bool | None = None
    _draws: Draws | None = None

    def step(
        self, inputs: dict[str, Any], state: State, constants: dict[str, Any]
    ) -> tuple[tuple[Any, dict[str, Any]], State]:
        """Returns `((output, terms for the tape), next state)`."""
        state = restart(inputs, state, constants)
        seed = constants.get("seed")
        if seed is not None and (self._draws is None or self._draws.seed is not seed):
            self._draws = Draws(seed)
        tape = Tape() if "tape" in constants else None
        # A cell may update a dict of states in place, and a mask needs the old one.
        given = conform(state, state) if "mask" in inputs else state
        with scoped(tape=tape, draws=self._draws, stream=None, batch_first=False):
            result = self.cell(inputs["x"], given)
        if not isinstance(result, tuple) or len(result) != 2:
            raise TypeError(f"{type(self.cell).__name__}.forward must return (output, next_state)")
        output, after = result
        if "states" in constants:
            output = output, conform(after, after)
        outputs = output, {} if tape is None else dict(tape.terms(per_row))
        if "mask" in inputs:
            outputs = select(inputs["mask"], outputs)
            after = select(inputs["mask"], conform(after, state, "the next state"), state)
        return outputs, after


def restart(flags: dict[str, Tensor], state: State, constants: dict[str, Any]) -> State:
    if "reset" in flags:
        state = select(flags["reset"], constants["initial"], state)
    return select(~flags["clear"], state) if "clear" in flags else state
