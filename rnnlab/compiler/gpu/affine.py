"""Proves that a next state is `a * state + b`, value by value, and finds `a` and `b`."""

from typing import NamedTuple

from rnnlab.compiler.errors import CompileError
from rnnlab.compiler.operations import POINTWISE, aten
from rnnlab.compiler.program import Place, Program
from rnnlab.compiler.values import Op, Value, Values, needed_for

# The groups of arguments in which each operation is linear.
_SELECTIONS = {POINTWISE[aten.where]: [{1, 2}], POINTWISE[aten.masked_fill]: [{0, 2}]}
_LINEAR = {
    **{POINTWISE[kind]: [{0, 1}] for kind in (aten.add, aten.sub, aten.rsub)},
    **{POINTWISE[kind]: [{0}] for kind in (aten.neg, aten.div)},
    POINTWISE[aten.mul]: [{0}, {1}],
    **_SELECTIONS,
}


class Affine(NamedTuple):
    """`a * state + b` where `kept`, and else `b`: a reset must drop even a NaN."""

    a: Value
    b: Value
    kept: Value


class NotLinear(CompileError):
    def __init__(self) -> None:
        super().__init__("the state does not pass linearly, value by value")


def affine_form(program: Program, result: Value, width: int, state: Place) -> Affine:
    """`result` in terms of the `width` values at `state`; it may read no other part of a state."""
    made = Values()
    forms: dict[Value, Affine | None] = {}  # None marks another part of a state.

    def form_of(value: Value) -> Affine:
        if (form := forms.get(value, Affine(made.zero, value, made.zero))) is None:
            raise NotLinear
        return form

    for value in needed_for([result], program.given):
        place = program.given.get(value)
        if place is None and value.op is Op.WINDOW:
            place = program.given[value.args[0]].shifted(value.detail)
        if place is None and (carrying := {i for i, a in enumerate(value.args) if a in forms}):
            group = next((g for g in _LINEAR.get(value.detail, ()) if carrying <= g), None)
            if group is None:
                raise NotLinear
            forms[value] = _apply(made, value, {i: form_of(value.args[i]) for i in group})
        elif place is not None and place.buffer in program.state_of:
            is_own = (place, value.width) == (state, width)
            forms[value] = Affine(made.one, made.zero, made.one) if is_own else None
    return form_of(result)


def _apply(made: Values, value: Value, forms: dict[int, Affine]) -> Affine:
    """An operation on the forms of the arguments in which it is linear."""
    a, b, kept = (
        [forms[i][field] if i in forms else arg for i, arg in enumerate(value.args)]
        for field in range(3)
    )
    if value.detail in _SELECTIONS:
        flag = made.map(value.detail, *kept)
    else:
        flag = made.map(POINTWISE[aten.maximum], kept[min(forms)], kept[max(forms)])
    return Affine(made.map(value.detail, *a), made.map(value.detail, *b), flag)
