"""Derives the polynomials and constants of the mathematical functions, and prints src/opt/select/series.c.

    python tools/fit_maths.py | clang-format > src/opt/select/series.c      (needs mpmath)

Each polynomial is the minimax fit, by Remez exchange on a grid, of the lowest degree that keeps the relative error of
the function it serves below a quarter of the unit roundoff.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace

import mpmath as mp

mp.mp.dps = 80
GRID_POINTS = 600
SIGNIFICAND_BITS = (24, 53)

Curve = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    """Fits `curve` on an interval. `weight` turns the fit's error into the relative error of the final result."""

    curve: Curve
    weight: Curve
    start: float
    end: float
    wide: Fit | None = None  # what float64 takes instead
    extra_bits: tuple[int, int] = (0, 0)


def odd(function: Curve, end: float) -> Fit:
    """function(x) = x + x^3 P(x^2), for |x| up to end."""
    return Fit(
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        0,
        end**2,
    )


def near_identity(function: Curve, start: float, end: float) -> Fit:
    """function(x) = x + x^2 P(x)."""
    return Fit(lambda x: (function(x) - x) / x**2, lambda x: x**2 / abs(function(x)), start, end)


def near_erf(end: float) -> Fit:
    """erf(x) = x + x P(x^2)."""
    return Fit(lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)), 0, end**2)


POLYNOMIALS = {
    "EXPM1": near_identity(mp.expm1, -0.347, 0.347),
    "LOG1P": near_identity(mp.log1p, -0.2929, 0.4143),
    "ATANH_TAIL": Fit(
        lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2,
        lambda z: z**2 / 2,
        0,
        0.0295,
        extra_bits=(7, 10),  # pow multiplies this error by up to the logarithm of the greatest number
    ),
    "SIN": odd(mp.sin, 0.79),
    "COS": Fit(lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z / mp.cos(mp.sqrt(z)), 0, 0.79**2),
    "ASIN": odd(mp.asin, 0.5),
    "ATAN": odd(mp.atan, 1),
    "SINH": odd(mp.sinh, 1),
    "TANH": odd(mp.tanh, 0.625),
    "ERF": replace(near_erf(0.9), wide=near_erf(1)),
    "LOG_ERFC": Fit(
        lambda x: mp.log(mp.erfc(x), 2),
        lambda x: mp.log(2) * mp.erfc(x) / mp.erf(x),
        0.9,
        4,
        wide=Fit(lambda t: mp.log(mp.erfc(1 + t)), lambda t: mp.erfc(1 + t), 0, 5),
    ),
}

# Each is split into this many numbers, which add up to it.
CONSTANTS = {
    "LN_2": (mp.log(2), 2),
    "LOG10_2": (mp.log10(2), 2),
    "LOG2_E": (1 / mp.log(2), 2),
    "LOG10_E": (1 / mp.log(10), 2),
    "TWO_THIRDS": (mp.mpf(2) / 3, 2),
    "HALF_PI": (mp.pi / 2, 3),
}


def rounded(value: mp.mpf, bits: int) -> float:
    return float(value) if bits == 53 else float(struct.unpack("f", struct.pack("f", float(value)))[0])


def alternating_peaks(errors: list[mp.mpf], count: int) -> list[int]:
    """Where the error is greatest in each stretch of one sign."""
    peaks = [0]
    for i, error in enumerate(errors):
        if (error < 0) != (errors[peaks[-1]] < 0):
            peaks.append(i)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = i
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(samples: list[tuple[mp.mpf, mp.mpf, mp.mpf]], terms: int) -> tuple[list[mp.mpf], mp.mpf]:
    """The coefficients, lowest power first, and their greatest weighted error over the (x, y, weight) samples."""
    peaks = [round((i + 0.5) * len(samples) / (terms + 1.1)) for i in range(terms + 1)]
    while True:
        chosen = [samples[i] for i in peaks]
        rows = [[x**k for k in range(terms)] + [(-1) ** i / weight] for i, (x, _, weight) in enumerate(chosen)]
        *coefficients, level = mp.lu_solve(mp.matrix(rows), mp.matrix([y for _, y, _ in chosen]))
        errors = [(mp.polyval(coefficients[::-1], x) - y) * weight for x, y, weight in samples]
        worst = max(map(abs, errors))
        if worst < 1.02 * abs(level):
            return coefficients, worst
        peaks = alternating_peaks(errors, terms + 1)


def polynomial(fit: Fit, wide: int) -> list[float]:
    bits = SIGNIFICAND_BITS[wide]
    fit = fit.wide if wide and fit.wide else fit
    angles = (mp.pi * (i + 0.5) / GRID_POINTS for i in range(GRID_POINTS))
    points = (fit.start + (fit.end - fit.start) * (1 - mp.cos(angle)) / 2 for angle in angles)
    samples = [(x, fit.curve(x), fit.weight(x)) for x in points]
    terms = 2
    while True:
        coefficients, error = remez(samples, terms)
        excess = mp.log(error, 2) + bits + 2 + fit.extra_bits[wide]
        if excess <= 0:
            return [rounded(coefficient, bits) for coefficient in coefficients]
        terms += max(1, int(excess / 12))


def parts(value: mp.mpf, count: int, bits: int) -> list[float]:
    first = rounded(value, bits)
    return [first] + (parts(value - first, count - 1, bits) if count > 1 else [])


def print_series(name: str, precisions: list[list[float]]) -> None:
    lists = (", ".join(number.hex().replace("0000000p", "p") for number in numbers) for numbers in precisions)
    rows = ", ".join(f"{{{len(numbers)}, {{{text}}}}}" for numbers, text in zip(precisions, lists, strict=True))
    print(f"const Series {name}[2] = {{{rows}}};\n")


def main() -> None:
    print('// Generated by tools/fit_maths.py.\n#include "opt/select/series.h"\n')
    for name, fit in POLYNOMIALS.items():
        print_series(name, [polynomial(fit, wide) for wide in (0, 1)])
    for name, (value, count) in CONSTANTS.items():
        print_series(name, [parts(value, count, bits) for bits in SIGNIFICAND_BITS])
    with mp.workprec(1400):
        digits = int(mp.ldexp(2 / mp.pi, 38 * 32)).to_bytes(40 * 4, "big")
    words = ", ".join(map(str, struct.unpack(">40i", digits)))
    print(f"const Table TWO_OVER_PI = {{(const int32_t[]){{{words}}}, 40}};")


if __name__ == "__main__":
    main()
