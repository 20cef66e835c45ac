"""`exp` and `log` on vectors, within two units in the last place over the whole range.

`exp2_nonpositive` is a quicker exponential, for exponents that are not positive.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types

from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.simd.arithmetic import (
    fma,
    full_like,
    maximum,
    minimum,
    reinterpret,
    where,
)
from fastml_kernels.runtime.simd.vector import Emitter, Plan, Value, Vector, primitive

# ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
LN2_HIGH = 0.693359375
LN2_LOW = -2.121944400546905827679e-4
LOG2_E = 1 / math.log(2)
SQRT_HALF = math.sqrt(0.5)
# `exp2_nonpositive` gives zero this many binades early, since products that are subnormal are slow.
EXP2_HEADROOM = 30


class FloatFormat(NamedTuple):
    """What `exp` and `log` need to know about float32 or float64."""

    fraction_bits: int
    bias: int
    rounder: float  # adding it leaves the nearest integer in the lowest bits
    smallest_normal: float
    exp_limit: float  # beyond ± this, exp is infinite or zero
    exp_series: tuple[float, ...]  # 1/n!, highest power first
    log_series: tuple[float, ...]  # 2/(2n + 1) for n ≥ 1, highest power first
    exp2_series: tuple[float, ...]  # of 2ʳ for |r| ≤ ½, highest power first


def _exp2_series(n_terms: int) -> tuple[float, ...]:
    """Shorten the Taylor series of (2ʳ − 1) / r by dropping its last Chebyshev terms."""
    taylor = np.polynomial.Polynomial([math.log(2) ** n / math.factorial(n) for n in range(1, 17)])
    short = taylor.convert([-0.5, 0.5], np.polynomial.Chebyshev).truncate(n_terms - 1)
    return (*short.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist(), 1.0)


def _format(dtype: type, exp_terms: int, log_terms: int, exp2_terms: int) -> FloatFormat:
    info: np.finfo[Any] = np.finfo(dtype)
    return FloatFormat(
        info.nmant,
        info.maxexp - 1,
        1.5 * 2.0**info.nmant,
        float(info.smallest_normal),
        1 - math.log(info.smallest_subnormal),
        tuple(1 / math.factorial(n) for n in reversed(range(exp_terms))),
        tuple(2 / (2 * n + 1) for n in range(log_terms, 0, -1)),
        _exp2_series(exp2_terms),
    )


FORMATS = {
    types.float32: _format(np.float32, 8, 4, 7),
    types.float64: _format(np.float64, 14, 10, 12),
}


@primitive
def _format_of(vector: Any) -> Plan:
    chosen = FORMATS[vector.dtype]
    kind = typeof(chosen)
    return kind, lambda e, _: e.context.get_constant_generic(e.builder, kind, chosen)


@primitive
def _polynomial(x: Any, coefficients: Any) -> Plan:
    """Evaluate by Horner's rule, highest power first."""

    def emit(e: Emitter, value: Value, packed: Value) -> Value:
        totals, *terms = (e.broadcast(c, coefficients.dtype, x) for c in e.rows(packed))
        for term in terms:
            steps = zip(totals, e.rows(value), term, strict=True)
            totals = [e.call("fmuladd", step[0].type, step[0].type, step) for step in steps]
        return e.stack(totals)

    return x, emit


@inline
def exp(x: Vector) -> Vector:
    """Return eˣ = 2ⁿ·eʳ, where n is the integer nearest x / ln 2."""
    form = _format_of(x)
    x = minimum(form.exp_limit, maximum(-form.exp_limit, x))
    rounded = fma(x, LOG2_E, form.rounder)
    n = rounded - form.rounder
    series = _polynomial(fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x)), form.exp_series)
    # Two factors, since 2ⁿ alone may be out of range when the result is not.
    whole = reinterpret(rounded) - reinterpret(rounded - n)
    half = whole >> 1
    first = reinterpret((half + form.bias) << form.fraction_bits)
    second = reinterpret((whole - half + form.bias) << form.fraction_bits)
    return series * first * second


@inline
def exp2_nonpositive(x: Vector) -> Vector:
    """Return 2ˣ for x ≤ 0. It is zero near the end of the dtype's range, and for NaN."""
    form = _format_of(x)
    rounded = x + form.rounder
    series = _polynomial(x - (rounded - form.rounder), form.exp2_series)
    power = reinterpret(reinterpret(series) + (reinterpret(rounded) << form.fraction_bits))
    return where(x > EXP2_HEADROOM - form.bias, power, 0)


@inline
def log(x: Vector) -> Vector:
    """Return ln x = n·ln 2 + 2·artanh(f / (2 + f)), where x = 2ⁿ·(1 + f) and 1 + f is near 1."""
    form = _format_of(x)
    subnormal = x < form.smallest_normal
    pattern = reinterpret(where(subnormal, x * float(1 << form.fraction_bits), x))
    whole = (pattern - reinterpret(full_like(x, SQRT_HALF))) >> form.fraction_bits
    f = reinterpret(pattern - (whole << form.fraction_bits)) - 1
    n = reinterpret(whole + reinterpret(full_like(x, form.rounder))) - form.rounder
    n = where(subnormal, n - form.fraction_bits, n)
    s = f / (f + 2)
    tail = s * s * _polynomial(s * s, form.log_series)
    result = fma(n, LN2_HIGH, f + fma(s, tail - f, n * LN2_LOW))
    special = where(x == 0, -np.inf, where(x < 0, np.nan, x))
    return where((x > 0) & (x < np.inf), result, special)
