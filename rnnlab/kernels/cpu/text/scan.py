"""Blanks and numbers."""

import numpy as np
from numba import types

from rnnlab.kernels.cpu.sparse.batch import inlined
from rnnlab.kernels.cpu.vector import Pointer

TAB, LINE_END, SPACE, HASH, QUOTE, PLUS, COMMA, MINUS, POINT, ZERO, COLON, BAR = b"\t\n #'+,-.0:|"
LOWER_E, UPPER_E = b"eE"
LARGEST_VALUE = float(np.finfo(np.float32).max)

_POWERS = np.array([float(f"1e{exponent}") for exponent in range(309)])
_FULL = 10**17  # a mantissa this large takes no more digits
_LARGEST_WHOLE = 2**64 - 1


@inlined
def is_blank(byte: int) -> bool:
    return (byte == SPACE) | (byte == TAB)


@inlined
def is_digit(byte: int) -> bool:
    return ZERO <= byte <= ZERO + 9


@inlined
def skip_blanks(text: Pointer, at: int) -> int:
    while is_blank(text[at]):
        at += 1
    return at


@inlined
def read_whole(text: Pointer, at: int) -> tuple[int, int]:
    """Digits as an unsigned number. It stops before the digit that would overflow 64 bits."""
    number, ten, largest = types.uint64(0), types.uint64(10), types.uint64(_LARGEST_WHOLE)
    while is_digit(text[at]):
        digit = types.uint64(text[at] - ZERO)
        if number >= largest // ten and number > (largest - digit) // ten:
            break
        number = number * ten + digit
        at += 1
    return number, at


@inlined
def read_number(text: Pointer, start: int) -> tuple[float, int]:
    """A decimal number, to within a few units of float64's last place; or zero and `start`."""
    at = start + (text[start] == PLUS or text[start] == MINUS)
    mantissa, exponent, first = 0, 0, at
    while is_digit(text[at]):
        if mantissa < _FULL:
            mantissa = mantissa * 10 + (text[at] - ZERO)
        else:
            exponent += 1
        at += 1
    if text[at] == POINT:
        at, first = at + 1, first + 1
        while is_digit(text[at]):
            if mantissa < _FULL:
                mantissa = mantissa * 10 + (text[at] - ZERO)
                exponent -= 1
            at += 1
    if at == first:
        return 0.0, start
    if text[at] == LOWER_E or text[at] == UPPER_E:
        digits = at + 1 + (text[at + 1] == PLUS or text[at + 1] == MINUS)
        power, end = read_whole(text, digits)
        if end > digits:
            signed = types.int64(min(power, types.uint64(1 << 32)))
            exponent += -signed if text[at + 1] == MINUS else signed
            at = end
    # Or 7 and 7.000000000000000000e+00, as NumPy writes it, could round apart.
    while mantissa > 2**53 and mantissa % 10 == 0:
        mantissa, exponent = mantissa // 10, exponent + 1
    scale = _POWERS[min(abs(exponent), len(_POWERS) - 1)]
    number = mantissa / scale if exponent < 0 else mantissa * scale
    return 0.0 - number if text[start] == MINUS else number, at
