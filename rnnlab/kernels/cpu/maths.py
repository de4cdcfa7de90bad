"""Elementary functions on vectors, within a few units in the last place in float32 and float64.

Each keeps a NaN, and is right at zero, at the infinities and where its result overflows.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from rnnlab.kernels.cpu.lanes import Lanes
from rnnlab.kernels.cpu.vector import vector_function

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.1219444005469058e-4


def _mantissa_bits(x: Lanes) -> int:
    return 23 if x.single else 52


def _exponent_bias(x: Lanes) -> int:
    return 127 if x.single else 1023


def _clamp(x: Lanes, low: float, high: float) -> Lanes:
    x = x.compare("<", low).where(low, x)
    return x.compare(">", high).where(high, x)


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.times_plus(x, coefficient)
    return result


def _fitted(
    x: Lanes, function: Callable[[float], float], low: float, high: float, degree: int
) -> Lanes:
    """The polynomial that meets `function` at Chebyshev's points between `low` and `high`."""
    series = Chebyshev.interpolate(np.vectorize(function), degree, domain=[low, high])
    powers = series.convert(domain=[low, low + 1], window=[0, 1], kind=Polynomial).coef
    return _polynomial(x - low, np.real(powers).tolist())


def _nearest_multiple(x: Lanes, factor: float) -> Lanes:
    """`round(x * factor)`: adding a large number pushes the fraction out of the mantissa."""
    large = 1.5 * 2 ** _mantissa_bits(x)
    return x.times_plus(factor, large) - large


def _power_of_two(n: Lanes) -> Lanes:
    """For a whole `n` in the normal range: the biased exponent, shifted from the lowest bits up."""
    return (n + (2 ** _mantissa_bits(n) + _exponent_bias(n))).shift_bits(_mantissa_bits(n))


def _split_exp(x: Lanes) -> tuple[Lanes, Lanes]:
    """`n` and `q` with `exp(x) = 2**n * (1 + q)`; `q` is a Taylor series on `|r| <= ln(2) / 2`."""
    n = _nearest_multiple(x, 1 / math.log(2))
    r = n.times_plus(-_LN2_LOW, n.times_plus(-_LN2_HIGH, x))
    series = [1 / math.factorial(k) for k in range(2, 8 if x.single else 14)]
    return n, (r * r).times_plus(_polynomial(r, series), r)


@vector_function
def exp(x: Lanes) -> Lanes:
    limit = 105 if x.single else 746
    n, q = _split_exp(_clamp(x, -limit, limit))
    half = _nearest_multiple(n, 0.5)  # Two factors reach infinity and the subnormal numbers.
    return (q + 1) * _power_of_two(half) * _power_of_two(n - half)


def _small_expm1(x: Lanes) -> Lanes:
    """`exp(x) - 1`, held at its values at -40 and 40."""
    n, q = _split_exp(_clamp(x, -40, 40))
    scale = _power_of_two(n)
    return scale.times_plus(q, scale - 1)


@vector_function
def expm1(x: Lanes) -> Lanes:
    return x.compare(">", 40).where(exp(x), _small_expm1(x))


@vector_function
def tanh(x: Lanes) -> Lanes:
    grown = _small_expm1(x + x)
    return grown / (grown + 2)


@vector_function
def sigmoid(x: Lanes) -> Lanes:
    # At the upper limit the power of two is infinite, which gives an exact zero.
    limit = (_exponent_bias(x) + 1) * math.log(2)
    n, q = _split_exp(_clamp(-x, -40, limit))
    return 1 / (q + 1).times_plus(_power_of_two(n), 1)


@vector_function
def log(x: Lanes) -> Lanes:
    bits, bias = _mantissa_bits(x), _exponent_bias(x)
    subnormal = x.compare("<", 2.0 ** (1 - bias))
    scaled = subnormal.where(x * 2.0**bits, x)
    exponent = scaled.shift_bits(-bits).replace_bits(keep=2 * bias + 1, put=(bias + bits) << bits)
    exponent = exponent - subnormal.where(2**bits + bias + bits, 2**bits + bias)
    mantissa = scaled.replace_bits(keep=2**bits - 1, put=bias << bits)
    large = mantissa.compare(">", math.sqrt(2))
    mantissa, exponent = large.where(mantissa * 0.5, mantissa), exponent + large
    s = (mantissa - 1) / (mantissa + 1)  # log(mantissa) = 2 atanh(s), with |s| < 0.172
    series = _polynomial(s * s, [2 / (2 * k + 1) for k in range(5 if x.single else 11)])
    result = exponent.times_plus(_LN2_HIGH, exponent.times_plus(_LN2_LOW, s * series))
    result = x.compare("<", math.inf).where(result, x)
    return x.compare("<=", 0).where(x.compare("==", 0).where(-math.inf, math.nan), result)


@vector_function
def log1p(x: Lanes) -> Lanes:
    rounded = x + 1
    lost = ((rounded - 1) - x) / rounded
    return log(rounded) - lost.compare("==", lost).where(lost, 0)


@vector_function
def multiply_add(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
    return a.times_plus(b, c)


@vector_function
def sqrt(x: Lanes) -> Lanes:
    return x.intrinsic("sqrt")


@vector_function
def absolute(x: Lanes) -> Lanes:
    return x.intrinsic("fabs")


@vector_function
def floor(x: Lanes) -> Lanes:
    return x.intrinsic("floor")


@vector_function
def rint(x: Lanes) -> Lanes:
    return x.intrinsic("rint")


@vector_function
def where(condition: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
    return condition.where(chosen, otherwise)


@vector_function
def maximum(a: Lanes, b: Lanes) -> Lanes:
    return a.compare("!=", a).where(a, a.compare(">", b).where(a, b))


@vector_function
def minimum(a: Lanes, b: Lanes) -> Lanes:
    return a.compare("!=", a).where(a, a.compare("<", b).where(a, b))


@vector_function
def power(base: Lanes, exponent: Lanes) -> Lanes:
    return base.lane_by_lane("pow", exponent)


@vector_function
def erf(x: Lanes) -> Lanes:
    if not x.single:
        return x.lane_by_lane("erf")
    size = minimum(absolute(x), x.like(4))  # From there on, it rounds to one.
    near = x * _fitted(x * x, lambda s: math.erf(s**0.5) / s**0.5, 0, 1, degree=7)
    far = -_small_expm1(_fitted(size, lambda s: math.log(math.erfc(s)), 1, 4, degree=9))
    return size.compare("<", 1).where(near, far.intrinsic("copysign", x))


@vector_function
def sin(x: Lanes) -> Lanes:
    return x.lane_by_lane("sin")


@vector_function
def cos(x: Lanes) -> Lanes:
    return x.lane_by_lane("cos")


@vector_function
def atan(x: Lanes) -> Lanes:
    return x.lane_by_lane("atan")


@vector_function
def sum_of_lanes(x: Lanes) -> Lanes:
    return x.fold(Lanes.__add__)


@vector_function
def max_of_lanes(x: Lanes) -> Lanes:
    return x.fold(maximum)
