"""The table of pointwise functions. A new one is a row of `POINTWISE`."""

from typing import Any

import gmpy2
import numpy as np
from gmpy2 import exp, mpq

from .._expectation import FEW_FLOAT32_ULPS, FLOAT32_MAX, FLOAT32_TINY
from .._oracle.formats import Array
from .._oracle.pointwise import exact_product, held, with_spare_bits
from .pointwise import Formula, Pointwise, Rule

_FLOAT32_EXP_END = np.log(FLOAT32_MAX)


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + exp(-x))


def _sigmoid_slope(x: Any) -> Any:
    """This equals s (1 - s), but does not cancel."""
    return (gmpy2.sech(x / 2) / 2) ** 2


def _gelu_gate(x: Any, approximate: str) -> tuple[Any, Any]:
    """The factor of x, and its derivative."""
    if approximate == "none":
        density = exp(-x * x / 2) / gmpy2.sqrt(2 * gmpy2.const_pi())
        return gmpy2.erfc(-x / gmpy2.sqrt(2)) / 2, density
    if approximate != "tanh":
        raise ValueError(f"approximate must be 'none' or 'tanh', got {approximate!r}")
    scale, cubic = gmpy2.sqrt(2 / gmpy2.const_pi()), x * x * mpq(44715, 10**6)
    inner = scale * x * (1 + cubic)
    return _sigmoid(2 * inner), gmpy2.sech(inner) ** 2 / 2 * scale * (1 + 3 * cubic)


@with_spare_bits
def _gelu(x: Any, approximate: str = "none") -> Any:
    return x * _gelu_gate(held(x, 200), approximate)[0]


@with_spare_bits
def _gelu_slope(x: Any, approximate: str = "none") -> Any:
    gate, slope = _gelu_gate(held(x, 200), approximate)
    return gate + held(x, 200) * slope


@with_spare_bits
def _silu_slope(x: Any) -> Any:
    return _sigmoid(held(x)) + held(x) * _sigmoid_slope(held(x))


@with_spare_bits
def _mish_slope(x: Any) -> Any:
    soft = gmpy2.log1p(exp(held(x)))
    return gmpy2.tanh(soft) + held(x) * gmpy2.sech(soft) ** 2 * _sigmoid(held(x))


def _softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    z = exact_product(x, beta)
    if z > threshold:
        return x
    return (
        z + gmpy2.log1p(exp(exact_product(held(z), -1))) if z > 0 else gmpy2.log1p(exp(held(z)))
    ) / beta


def _softplus_slope(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    z = exact_product(x, beta)
    return gmpy2.mpfr(1) if z > threshold else 1 / (1 + exp(exact_product(held(z), -1)))


def _error_of_gate(x: Array, y: Array, **_: Any) -> Array:
    """Once exp(-x) overflows float32, a kernel may give 0 for a subnormal."""
    return np.where(x < -_FLOAT32_EXP_END, np.abs(y), FEW_FLOAT32_ULPS * np.abs(y)) + FLOAT32_TINY


def _error_of_gated_slope(x: Array, y: Array) -> Any:
    """A kernel may use 1 - s for a sigmoid s, and then its error follows x s."""
    return 2 * _error_of_gate(x, y) + FEW_FLOAT32_ULPS * (1 + np.abs(x)) / (1 + np.exp(-x))


def _gated(slope: Any, error: Rule, overflows: Rule = Formula.fp32_overflows) -> Formula:
    """The derivative of x times a gate. Autograd forms dy x, and dy times a gate of up to 2."""
    return Formula(
        slope, error, overflows, lambda x, y, **_: np.maximum(np.abs(x), 2), has_two_terms=True
    )


def _absolute_error(x: Array, y: Array, **_: Any) -> Array:
    """For a kernel that adds 1 to a result near -1, or subtracts one near 1 from it."""
    return np.asarray(FEW_FLOAT32_ULPS * np.maximum(np.abs(y), 1))


def _elementary(name: str, derivative: Formula, **options: Any) -> Pointwise:
    """A function that gmpy2 and the frameworks all have under this name."""
    function = getattr(gmpy2, name)
    value = Formula(lambda x: function(x))
    names: dict[str, Any] = {"torch": name, "paddle": name, "jax": f"lax.{name}"}
    return Pointwise(name, value=value, derivative=derivative, **names, **options)


POINTWISE = [
    Pointwise(
        "lgamma",
        # Near a root, Lanczos's formula and the reflection formula cancel terms of about 4, so the
        # float32 errors are absolute there.
        value=Formula(
            lambda x: gmpy2.lgamma(x)[0],
            fp32_error=lambda x, y: FEW_FLOAT32_ULPS * np.maximum(np.abs(y), 4),
            # Stirling's leading term overflows float32 a little before the result does.
            fp32_overflows=lambda x, y: x * np.log(x) > FLOAT32_MAX,
            wide_scale=lambda x, y: np.maximum(np.abs(y), 1),
        ),
        derivative=Formula(
            gmpy2.digamma,
            fp32_error=lambda x, y: FEW_FLOAT32_ULPS * np.maximum(np.abs(y), 4),
            wide_scale=lambda x, y: np.abs(y) + 1 + np.log1p(np.maximum(-x, 0)),
        ),
        torch="lgamma",
        paddle="lgamma",
        jax="lax.lgamma",
        workload="positive",
        is_model=True,
    ),
    Pointwise(
        "sigmoid",
        value=Formula(_sigmoid, _error_of_gate),
        # A float32 kernel may use s (1 - s), and then its error follows s.
        derivative=Formula(
            _sigmoid_slope,
            lambda x, y: np.where(x < -_FLOAT32_EXP_END, y, FEW_FLOAT32_ULPS / (1 + np.exp(-x))),
            from_result=lambda x, y: y * (1 - y),
        ),
        torch="sigmoid",
        paddle="nn.functional.sigmoid",
        jax="nn.sigmoid",
        onnx="Sigmoid",
        is_model=True,
    ),
    _elementary("exp", Formula(exp, from_result=lambda x, y: y), onnx="Exp"),
    _elementary("expm1", Formula(exp, _absolute_error, from_result=lambda x, y: y + 1)),
    _elementary("log", Formula(lambda x: 1 / x), onnx="Log"),
    _elementary("log1p", Formula(lambda x: 1 / (1 + x))),
    _elementary(
        "sqrt",
        Formula(lambda x: 0.5 / gmpy2.sqrt(x), from_result=lambda x, y: 0.5 / y),
        onnx="Sqrt",
    ),
    Pointwise(
        "rsqrt",
        value=Formula(lambda x: 1 / gmpy2.sqrt(x)),
        derivative=Formula(
            lambda x: -0.5 / (gmpy2.sqrt(x) * abs(x)),
            fp32_overflows=lambda x, y: 2 * np.abs(y) > FLOAT32_MAX,
            from_result=lambda x, y: -0.5 * y**3,
        ),
        torch="rsqrt",
        paddle="rsqrt",
        jax="lax.rsqrt",
    ),
    _elementary("sin", Formula(gmpy2.cos), onnx="Sin"),
    _elementary("cos", Formula(lambda x: -gmpy2.sin(x)), onnx="Cos"),
    _elementary(
        "tanh",
        Formula(lambda x: gmpy2.sech(x) ** 2, _absolute_error, from_result=lambda x, y: 1 - y * y),
        onnx="Tanh",
    ),
    _elementary(
        "erf",
        # Rounding x^2 to float32 moves its exponential by x^2 roundings.
        Formula(
            lambda x: 2 / gmpy2.sqrt(gmpy2.const_pi()) * exp(exact_product(-x, x)),
            lambda x, y: FEW_FLOAT32_ULPS * (1 + x * x) * y + 2 * FLOAT32_TINY,
        ),
        onnx="Erf",
    ),
    Pointwise(
        "gelu",
        # A float32 kernel adds 1 to erf or tanh, so its error follows x. It may cube or double x.
        value=Formula(
            _gelu,
            lambda x, y, **_: FEW_FLOAT32_ULPS * np.abs(x) + FLOAT32_TINY,
            lambda x, y, **_: 2 * np.abs(x) > FLOAT32_MAX,
        ),
        derivative=_gated(
            _gelu_slope,
            lambda x, y, **_: FEW_FLOAT32_ULPS * (1 + np.minimum(np.abs(x), 10)),
            lambda x, y, **_: np.abs(x) ** 3 > FLOAT32_MAX,
        ),
        variants=[{"approximate": "tanh"}],
        torch="nn.functional.gelu",
        paddle="nn.functional.gelu",
        jax="nn.gelu",
        onnx="Gelu",
    ),
    Pointwise(
        "silu",
        value=Formula(lambda x: x * _sigmoid(x), _error_of_gate),
        derivative=_gated(_silu_slope, _error_of_gated_slope),
        torch="nn.functional.silu",
        paddle="nn.functional.silu",
        jax="nn.silu",
        onnx="Swish",
    ),
    Pointwise(
        "mish",
        value=Formula(lambda x: x * gmpy2.tanh(gmpy2.log1p(exp(held(x)))), _error_of_gate),
        derivative=_gated(_mish_slope, _error_of_gated_slope),
        torch="nn.functional.mish",
        paddle="nn.functional.mish",
        jax="nn.mish",
        onnx="Mish",
    ),
    Pointwise(
        "softplus",
        # A float32 kernel rounds beta x, which moves its exponential by that many roundings.
        value=Formula(
            _softplus,
            lambda x, y, beta, **_: (
                (FEW_FLOAT32_ULPS * (1 + np.maximum(-beta * x, 0)) * np.abs(y))
                + FLOAT32_TINY * (1 + 1 / abs(beta))
            ),
        ),
        derivative=Formula(
            _softplus_slope,
            lambda x, y, beta, **_: (
                FEW_FLOAT32_ULPS * (1 + np.maximum(-beta * x, 0)) * y + FLOAT32_TINY
            ),
            fp32_peak=lambda x, y, beta, threshold: np.exp(np.minimum(beta * x, threshold)),
            from_result=lambda x, y, beta, **_: -np.expm1(-beta * y),
        ),
        variants=[{"beta": 0.7, "threshold": 3}],
        torch="nn.functional.softplus",
        paddle="nn.functional.softplus",
        jax="nn.softplus",
        onnx="Softplus",
        has_standard_parameters=False,
    ),
    Pointwise(
        "elu",
        value=Formula(
            lambda x, alpha=1: x if x > 0 else alpha * gmpy2.expm1(x),
            lambda x, y, alpha: FEW_FLOAT32_ULPS * abs(alpha) * (x <= 0),
        ),
        derivative=Formula(
            lambda x, alpha=1: gmpy2.mpfr(1) if x > 0 else alpha * exp(held(x)),
            lambda x, y, alpha: FEW_FLOAT32_ULPS * abs(alpha) * (x <= 0),
            fp32_peak=lambda x, y, alpha: abs(alpha),
            from_result=lambda x, y, alpha: np.where(x > 0, 1, y + alpha),
        ),
        variants=[{"alpha": 1.5}],
        torch="nn.functional.elu",
        paddle="nn.functional.elu",
        jax="nn.elu",
        onnx="Elu",
    ),
]
