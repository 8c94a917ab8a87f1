"""`matmul`, `linear` and `addmm`, and their gradients."""

import math

import numpy as np

from .bilinear import Product, ProductSum, linear_map, require_one_dtype
from .formats import Array
from .sums import SumOp, check_grad_out

Shape = tuple[int, ...]


def _as_float64(number: float) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _matmul_shape(a: Array, b: Array) -> Shape:
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} cannot be multiplied")
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)


def _product(a: Array, b: Array, addend: Array | None, beta: float, alpha: float) -> ProductSum:
    require_one_dtype(a, b, addend)
    shape, product = _matmul_shape(a, b), Product(a, b, np.matmul, alpha)
    if addend is not None and np.broadcast_shapes(addend.shape, shape) != shape:
        raise ValueError(f"the shape {addend.shape} does not broadcast to the result's, {shape}")
    if addend is None or beta == 0:
        return ProductSum(shape, (product,))
    spread = linear_map(addend, lambda x: np.broadcast_to(x, shape), beta)
    return ProductSum(shape, (product, spread))


def _sum_to(x: Array, shape: Shape) -> Array:
    """Adds along the axes in which an array of `shape` was broadcast to x's shape."""
    aligned = (1,) * (x.ndim - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(aligned) if length == 1)
    return np.asarray(x.sum(axes, keepdims=True), x.dtype).reshape(shape)


def _addend_grad(grad_out: Array, addend: Array, beta: float) -> ProductSum:
    terms = np.zeros_like(grad_out) if beta == 0 else grad_out
    return ProductSum(addend.shape, (linear_map(terms, lambda x: _sum_to(x, addend.shape), beta),))


def _operand_grads(
    grad_out: Array, a: Array, b: Array, alpha: float, b_is_transposed: bool = False
) -> tuple[ProductSum, ProductSum]:
    """With `b_is_transposed`, the second gradient is that of the array whose transpose is b."""
    check_grad_out(grad_out, a, _matmul_shape(a, b))
    left, right = a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None]
    dy = grad_out.reshape(_matmul_shape(left, right))

    def of_a(dy: Array, right: Array) -> Array:
        return _sum_to(dy @ right.swapaxes(-1, -2), left.shape).reshape(a.shape)

    def of_b(dy: Array, left: Array) -> Array:
        db = _sum_to(left.swapaxes(-1, -2) @ dy, right.shape).reshape(b.shape)
        return db.T if b_is_transposed else db

    return (
        ProductSum(a.shape, (Product(dy, right, of_a, alpha),)),
        ProductSum((b.T if b_is_transposed else b).shape, (Product(dy, left, of_b, alpha),)),
    )


@SumOp
def matmul(a: Array, b: Array) -> ProductSum:
    return _product(a, b, None, 1.0, 1.0)


@SumOp
def matmul_grad(grad_out: Array, a: Array, b: Array) -> tuple[ProductSum, ...]:
    require_one_dtype(a, b)
    return _operand_grads(grad_out, a, b, 1.0)


@SumOp
def linear(x: Array, weight: Array, bias: Array | None = None) -> ProductSum:
    if weight.ndim > 2:
        raise ValueError(f"a weight has 1 or 2 axes, not the shape {weight.shape}")
    return _product(x, weight.T, bias, 1.0, 1.0)


@SumOp
def linear_grad(
    grad_out: Array, x: Array, weight: Array, bias: Array | None = None
) -> tuple[ProductSum | None, ...]:
    linear.describe(x, weight, bias)  # This checks the arguments.
    dbias = None if bias is None else _addend_grad(grad_out, bias, 1.0)
    return *_operand_grads(grad_out, x, weight.T, 1.0, b_is_transposed=True), dbias


@SumOp
def addmm(x: Array, a: Array, b: Array, *, beta: float = 1, alpha: float = 1) -> ProductSum:
    return _product(a, b, x, _as_float64(beta), _as_float64(alpha))


@SumOp
def addmm_grad(
    grad_out: Array, x: Array, a: Array, b: Array, *, beta: float = 1, alpha: float = 1
) -> tuple[ProductSum, ...]:
    addmm.describe(x, a, b)  # This checks the arguments.
    return _addend_grad(grad_out, x, _as_float64(beta)), *_operand_grads(
        grad_out, a, b, _as_float64(alpha)
    )
