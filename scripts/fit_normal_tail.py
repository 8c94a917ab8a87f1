"""Prints the rational function in src/ops/pointwise/simd_elementary.h, and bounds its error.

With g(t) = 2 exp(t^2 / 2) Phi(-t), it approximates h(t) = (1 / g(t) - 1) / t on [0, END].
"""

import mpmath
from mpmath import mpf

DEGREE = 7
END = 21
mpmath.mp.prec = 200


def h(t: mpf) -> mpf:
    return (1 / (mpmath.exp(t * t / 2) * mpmath.erfc(t / mpmath.sqrt(2))) - 1) / t


def at(coefficients: list[float], t: mpf) -> mpf:
    return mpmath.polyval(coefficients[::-1], t)


def points(count: int) -> list[mpf]:
    """Chebyshev's points in t / (t + 4), which follow the ripples of the error."""
    top = mpf(END) / (END + 4)
    spread = (top * mpmath.sinpi((mpf(i) + 0.5) / (2 * count)) ** 2 for i in range(count))
    return [4 * u / (1 - u) for u in spread]


def interpolate() -> tuple[list[float], list[float]]:
    """The numerator and the denominator, lowest power first."""
    nodes = points(2 * DEGREE + 1)
    rows = [
        [*(t**k for k in range(DEGREE + 1)), *(-h(t) * t**k for k in range(1, DEGREE + 1))]
        for t in nodes
    ]
    solution = [float(it) for it in mpmath.lu_solve(rows, [h(t) for t in nodes])]
    return solution[: DEGREE + 1], [1.0, *solution[DEGREE + 1 :]]


def main() -> None:
    numerator, denominator = interpolate()
    for polynomial in (numerator, denominator):
        print("{" + ", ".join(it.hex() for it in polynomial) + "}")
    # Each ripple gets over a hundred points, so the greatest error is missed by under 1 %.
    error = max(abs(at(numerator, t) / at(denominator, t) / h(t) - 1) for t in points(2000))
    print(f"relative error: 2^{float(mpmath.log(error, 2)):.2f}")


if __name__ == "__main__":
    main()
