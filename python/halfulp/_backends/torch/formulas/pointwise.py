"""Elementwise ops."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .registry import FORMULAS, formula, mends, store, widened


def _pointwise(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The function gets its tensors, even of integers, in float32 or else in float64."""

    def enter(function: Callable[..., Any]) -> Callable[..., Any]:
        @mends(name)
        def mend(results: Sequence[Tensor], /, *args: Any) -> bool:
            dtypes = [it.dtype for it in (results[0], *args) if isinstance(it, Tensor)]
            dtype = torch.float64 if torch.float64 in dtypes else torch.float32
            operands = [it.to(dtype) if isinstance(it, Tensor) else it for it in args]
            return store(results, function(*operands))

        return function

    return enter


def _split_logarithm(x: Tensor) -> tuple[Tensor, Tensor]:
    """k and log(m) in float64, where x = m 2^k and m is near 1."""
    mantissa, exponent = torch.frexp(x)
    is_low = mantissa < 0.7
    near_one = torch.where(is_low, 2 * mantissa, mantissa)
    return exponent.double() - is_low.double(), near_one.log().double()


_LOG_2, _LOG_10 = 0.6931471805599453, 2.302585092994046


@_pointwise("log2")
def _log2(x: Tensor) -> Tensor:
    whole, rest = _split_logarithm(x)
    return whole + rest / _LOG_2


@_pointwise("log10")
def _log10(x: Tensor) -> Any:
    """Only the digits that float64 has to spare make a power of ten come out whole."""
    if x.dtype == torch.float64:
        return NotImplemented
    whole, rest = _split_logarithm(x)
    return (whole * _LOG_2 + rest) / _LOG_10


@_pointwise("exp2")
def _exp2(x: Tensor) -> Tensor:
    return torch.pow(2.0, x)


@_pointwise("tan")
def _tan(x: Tensor) -> Tensor:
    return x.sin() / x.cos()


@_pointwise("sinh")
def _sinh(x: Tensor) -> Tensor:
    """e^|x| alone would overflow too soon."""
    half = (x.abs() / 2).expm1()
    large = (half + 1) * ((half + 1) / 2) - 0.5 / (half + 1) / (half + 1)
    whole = x.abs().expm1()
    return torch.where(half < 1, (whole + whole / (whole + 1)) / 2, large).copysign(x)


@_pointwise("cosh")
def _cosh(x: Tensor) -> Tensor:
    half = (x.abs() / 2).exp()
    return half * (half / 2) + 0.5 / half / half


@_pointwise("atanh")
def _atanh(x: Tensor) -> Tensor:
    return ((2 * x.abs() / (1 - x.abs())).log1p() / 2).copysign(x)


@_pointwise("sinc")
def _sinc(x: Tensor) -> Tensor:
    return torch.where(x == 0, 1, (math.pi * x).sin() / (math.pi * x))


@_pointwise("logit")
def _logit(x: Tensor, eps: float | None = None) -> Tensor:
    if eps is not None and eps >= 0:
        x = torch.where(x < eps, eps, torch.where(x > 1 - eps, 1 - eps, x))
    return (x / (1 - x)).log()


@_pointwise("logaddexp")
def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return torch.stack(torch.broadcast_tensors(a, b)).logsumexp(0)


@_pointwise("xlogy")
def _xlogy(x: Any, y: Any) -> Tensor:
    like = x if isinstance(x, Tensor) else y
    x, y = (torch.as_tensor(it, dtype=like.dtype) for it in (x, y))
    return torch.where((x == 0) & ~y.isnan(), 0, x * y.log())


@formula("addr")
def _addr(x: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    dtype = torch.promote_types(x.dtype, torch.promote_types(a.dtype, b.dtype))
    return x.to(dtype).addmm(a.to(dtype)[:, None], b.to(dtype)[None], beta=beta, alpha=alpha)


@formula("logspace.out")
def _logspace(start: float, end: float, steps: int, base: float) -> Tensor:
    return torch.pow(base, torch.linspace(start, end, steps, dtype=torch.float64))


def _in_float64(op: Callable[..., Tensor], results: Sequence[Tensor], a: Any, b: Any) -> bool:
    """PyTorch's vector code for a remainder fails if the quotient is near the dtype's limit."""
    dtype = torch.result_type(a, b)
    if not dtype.is_floating_point:  # Only `out` is floating.
        return True
    # As in PyTorch, a quotient takes a single number in float32 at least, and a remainder does not.
    is_widened = op is torch.floor_divide and not (isinstance(b, Tensor) and b.dim() > 0)
    b = torch.as_tensor(b, dtype=torch.promote_types(dtype, torch.float32) if is_widened else dtype)
    a, b = torch.as_tensor(a, dtype=dtype).double(), b.double()
    if ((a.abs() > b.abs() * 1e300) & (b != 0) & a.isfinite()).any():
        return False
    return store(results, op(a, b))


for _name in ("remainder", "fmod", "floor_divide"):
    FORMULAS[_name] = partial(_in_float64, getattr(torch, _name))


@mends("div")
def _div(results: Sequence[Tensor], a: Any, b: Any, *, rounding_mode: str | None) -> bool:
    if rounding_mode == "floor":
        return _in_float64(torch.floor_divide, results, a, b)
    if rounding_mode and not torch.result_type(a, b).is_floating_point:
        return True
    # As in PyTorch, a quotient by a single number is not rounded to a half before it is truncated.
    if rounding_mode and not (isinstance(b, Tensor) and b.dim() > 0):
        dtype = torch.result_type(a, b)
        a = widened(torch.as_tensor(a, dtype=dtype))
        b = torch.as_tensor(b, dtype=a.dtype)
    quotient = torch.div(a, b)
    return store(results, quotient.trunc() if rounding_mode else quotient)


@mends("maximum", "minimum", "fmax", "fmin", "amax", "amin", "aminmax", "max", "min")
@mends("clamp.Tensor", "clamp_max.Tensor", "clamp_min.Tensor")
def _extreme(results: Sequence[Tensor], /, *_: Any, **__: Any) -> bool:
    """Which of two zeros wins depends on where they lie in a vector, so every zero becomes +0."""
    for result in results:
        result.add_(0)
    return True


@mends("hardswish_backward")
def _hardswish_gradient(results: Sequence[Tensor], _: Tensor, x: Tensor) -> bool:
    """In PyTorch 2.9, the vector code and the scalar code disagree about a NaN."""
    results[0].masked_fill_(x.isnan(), math.nan)
    return True


_SUMS = torch.ops.aten.cumsum, torch.ops.aten.mean, torch.ops.aten.sum


def _of_integers(op: Any, results: Sequence[Tensor], /, *args: Any, **kwargs: Any) -> bool:
    """halfulp has this op, and takes it once the integers have the dtype of the result."""
    if not results[0].is_floating_point():  # A sum with such a dtype has added integers.
        return True
    tensors = [it for it in args if isinstance(it, Tensor)]
    if any(it.is_floating_point() or it.dim() > 8 for it in tensors):
        return False
    dtype = results[0].dtype
    if op not in _SUMS:  # The others compute in the default dtype, even if `out` is narrower.
        dtype = torch.promote_types(dtype, torch.get_default_dtype())
    args = tuple(it.to(dtype) if isinstance(it, Tensor) else it for it in args)
    return store(results, op(*args, **kwargs))


_TAKEN = "cos cumsum erf exp expm1 lgamma log log1p mean pow rsqrt sigmoid sin sqrt sum tanh"

for _name in _TAKEN.split():
    FORMULAS[_name] = partial(_of_integers, getattr(torch.ops.aten, _name))
