"""`matmul`, `linear` and `addmm`."""

from collections.abc import Mapping
from typing import Any

from .._arguments import Array, real
from .._declaration import Aten, Call, Gradient, Op, Shape
from .._derivatives import bilinear, bilinear_curvature
from .._public import Request, differentiable
from .axes import broadcast_shape, widened

__all__ = ["addmm", "linear", "matmul"]


def _product_shape(call: Call) -> list[Shape]:
    a, b = call.a.shape, call.b.shape
    batch = broadcast_shape(a[:-2], b[:-2])
    return [[*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else [])]]


def broadcast_tangent(call: Call, direction: Any, scale: float = 1.0) -> Any:
    """scale * direction, in the shape of the call's result.

    It is an `addmm` of zeros, so that both it and its own gradient are rounded once.
    """
    shape = (call.out if call.op.gradient is None else call.grad_out).shape
    column = call.backend.zeros([*shape[:-1], 1], like=direction)
    row = call.backend.zeros([1, *shape[-1:]], like=direction)
    return call.run(ADDMM, x=direction, a=column, b=row, beta=scale, alpha=1.0, order=())


def _linear_tangent(call: Call, bias: Any = None, **factors: Any) -> Any:
    return bilinear(call, factors, None if bias is None else broadcast_tangent(call, bias))


def _addmm_tangent(call: Call, x: Any = None, **factors: Any) -> Any:
    of_x = None if x is None else broadcast_tangent(call, x, call.beta)
    unread = call.backend.zeros([], like=next(iter(factors.values()), x))
    return bilinear(call, factors, of_x, x=unread, beta=0.0)


def _batch_addend_gradient(call: Call) -> Any:
    rank = call.grad_out.ndim
    gradient = call.run(shape=widened(call.shape, rank), strides=[0] * rank, order=())
    return gradient.reshape(call.shape)


def _batch_product(call: Call, shared: Mapping[str, Any]) -> Any:
    """Turns vectors into matrices, so that the mapped axis is one more axis of the batch."""
    target = call.op.gradient.of[0] if call.op.gradient else None
    if target == "x":
        return _batch_addend_gradient(call)
    # A shared array broadcasts, which makes its gradient one sum over all the samples.
    arrays = call.arrays() | {name: it[None] for name, it in shared.items() if name != "grad_out"}
    if target is None and {"a", "b"} <= shared.keys():
        arrays["a"] = call.a
    a, b = (call.shape if name == target else arrays[name].shape for name in ("a", "b"))
    rank = max(len(a), len(b), 3)
    shapes = {"a": widened(a, rank), "b": widened([*b, 1] if len(b) == 2 else b, rank)}
    added = [axis for axis, shape in [(rank - 2, a), (rank - 1, b)] if len(shape) == 2]
    for name in arrays.keys() - shapes.keys():
        shapes[name] = widened(arrays[name].shape, rank - len(added))
        for axis in added:
            shapes[name].insert(axis, 1)
    changes = {name: array.reshape(shapes[name]) for name, array in arrays.items()}
    if target is None:
        return call.run(**changes, order=()).squeeze(added)
    gradient = call.run(**changes, shape=shapes[target], strides=[0] * rank, order=())
    return gradient.reshape(call.shape)


def _batch_linear(call: Call, shared: Mapping[str, Any]) -> Any:
    """Each sample may have a weight of its own, which `linear` does not take but `matmul` does."""
    target = call.op.gradient.of[0] if call.op.gradient else None
    if target == "bias":
        return _batch_addend_gradient(call)
    is_matrix = len(call.shape if target == "weight" else call.weight.shape) == 3
    names = {"x": "a", "weight": "b", "bias": "x", "grad_out": "grad_out"}

    def renamed(arrays: Mapping[str, Any]) -> dict[str, Any]:
        return {names[k]: it.mT if k == "weight" and is_matrix else it for k, it in arrays.items()}

    values = renamed(call.arrays()) | {"beta": 1.0, "alpha": 1.0}
    is_transposed = target == "weight" and is_matrix
    if target is None:
        op = MATMUL if call.bias is None else ADDMM
    else:
        op = MATMUL.backward[f"matmul_backward_{names[target]}"]
        values["shape"] = [call.shape[i] for i in (0, 2, 1)] if is_transposed else call.shape
    result = _batch_product(Call(call.backend, op, values), renamed(shared))
    return result.mT if is_transposed else result


def declare_product(signature: str, **rules: Any) -> Op:
    """An op that multiplies two arrays, and may add a third."""
    return Op(
        signature,
        curvature=bilinear_curvature,
        is_cpu_only=True,
        is_reproducible_only=True,
        is_exact_in_float32=True,
        **rules,
    )


MATMUL: Op = declare_product(
    "matmul(Tensor a, Tensor b)",
    shape=_product_shape,
    gradients=[
        Gradient("matmul_backward_a", ("a",), saves=("b",)),
        Gradient("matmul_backward_b", ("b",), saves=("a",)),
    ],
    tangent=lambda call, **factors: bilinear(call, factors),
    batch=_batch_product,
    # PyTorch makes `inner`, `einsum` and its other contractions of these.
    replaces=[
        Aten("matmul", "product"),
        Aten("mm", "product", (2, 2)),
        Aten("bmm", "product", (3, 3)),
        Aten("mv", "product", (2, 1)),
        Aten("dot", "product", (1, 1)),
        Aten("vdot", "product", (1, 1)),
        Aten("tensordot", "tensordot"),
        Aten("linalg_vecdot", "vecdot"),
        Aten("einsum", "cast_contraction", screen="needs_no_cast"),
    ],
)
LINEAR = declare_product(
    "linear(Tensor x, Tensor weight, Tensor? bias)",
    shape=lambda call: [[*call.x.shape[:-1], *call.weight.shape[:-1]]],
    gradients=[
        Gradient("linear_backward_x", saves=("weight",)),
        Gradient("linear_backward_weight", ("weight",), saves=("x",)),
        Gradient("linear_backward_bias", ("bias",)),
    ],
    tangent=_linear_tangent,
    batch=_batch_linear,
    replaces=[Aten("linear", "linear"), Aten("lstm.input", "lstm"), Aten("lstm.data", "lstm")],
)
ADDMM: Op = declare_product(
    "addmm(Tensor x, Tensor a, Tensor b, float beta, float alpha)",
    shape=_product_shape,
    gradients=[
        Gradient("addmm_backward_x"),
        Gradient("addmm_backward_a", ("a",), saves=("b",)),
        Gradient("addmm_backward_b", ("b",), saves=("a",)),
    ],
    tangent=_addmm_tangent,
    batch=_batch_product,
    replaces=[
        Aten("addmm", "scaled_product", (2, 2)),
        Aten("addmv", "scaled_product", (2, 1)),
        Aten("baddbmm", "scaled_product", (3, 3)),
        Aten("addbmm", "summed_products"),
        Aten("_addmm_activation", "activated_product"),
    ],
)


@differentiable
def matmul(a: Array, b: Array) -> Request:
    """a @ b, with each element the exact sum of products, rounded once.

    The last two axes are multiplied, and those before them broadcast. A vector counts as one row
    of `a` or one column of `b`, and the result lacks that axis. Both have one floating dtype.
    """
    return MATMUL, (a, b), ()


@differentiable
def linear(x: Array, weight: Array, bias: Array | None = None) -> Request:
    """x @ weight.T + bias, rounded once.

    Args:
        x: An array of shape [..., in].
        weight: Its shape is [out, in], which gives [..., out], or [in], which gives [...].
        bias: It broadcasts to the result's shape.
    """
    return LINEAR, (x, weight, bias), ()


@differentiable
def addmm(x: Array, a: Array, b: Array, *, beta: float = 1, alpha: float = 1) -> Request:
    """beta * x + alpha * (a @ b), rounded once.

    `a` and `b` are as in `matmul`, and `x` broadcasts to their product's shape. `beta` and `alpha`
    count as float64 numbers. If `beta` is 0, `x` is not read, so a NaN in it has no effect.
    """
    return ADDMM, (x, a, b), (real("addmm", "beta", beta), real("addmm", "alpha", alpha))
