"""An op's declaration as plain data, which python/bindings/declaration.h reads."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from .._declaration import Op
from .._derivatives import curved_arrays

# These are in the order of Source::Kind in C++.
_SOURCE_KINDS = ("gradient", "saved", "shape", "strides", "dtype", "repeats", "parameter", "wanted")


class Roles(NamedTuple):
    """The names of the arrays and results that take part in an op's backward pass, in order."""

    arrays: list[str]  # These get a gradient.
    results: list[str]  # These bring one.
    saved: list[str]


def roles_of(op: Op) -> Roles:
    if op.gradient is None:
        arrays = {name for gradient in op.gradients for name in gradient.of}
        results = {name for gradient in op.gradients for name in gradient.given}
        saved = {name for gradient in op.gradients for name in gradient.saves}
    else:
        dys, curved = [f"grad_{name}" for name in op.gradient.given], curved_arrays(op)
        arrays, results = {*dys, *curved}, {*op.results}
        # A curvature rule reads dy, and the tangent along one array of several may need its shape.
        reads_dy = curved or len(roles_of(op.forward).arrays) > 1
        saved = {*op.gradient.saves, *(dys if reads_dy else [])}
    return Roles(
        [name for name in op.arrays if name in arrays],
        [name for name in op.results if name in results],
        [name for name in (*op.arrays, *op.results) if name in saved],
    )


def mask_of(names: Sequence[str], chosen: Iterable[str]) -> int:
    return sum([1 << names.index(name) for name in chosen])


def fields_of(op: Op, declare: Callable[[Op], int]) -> dict[str, Any]:
    """`declare` gives the address in the bridge of another op that this one names."""
    roles = roles_of(op)
    gradients = [
        {
            "op": declare(op.backward[gradient.name]),
            "inputs": [op.arrays.index(name) for name in gradient.of],
            "passes_dy_on": gradient.passes_dy_on,
            "sources": [
                (_SOURCE_KINDS.index(kind), i) for kind, i in op.sources(gradient).values()
            ],
            "constant_along": [
                i for i, name in enumerate(op.parameters) if name == gradient.constant_along
            ],
        }
        for gradient in op.gradients
    ]
    return {
        "name": op.name,
        "kernel": op.kernel,
        "python_op": op,
        "array_count": len(op.arrays),
        "result_count": len(op.results),
        "optional_arrays": mask_of(op.arrays, [it for it in op.arrays if op.types[it] != "Tensor"]),
        "differentiable_arrays": mask_of(op.arrays, roles.arrays),
        "differentiable_results": mask_of(op.results, roles.results),
        "saved": mask_of((*op.arrays, *op.results), roles.saved),
        "mixes_dtypes": op.mixes_dtypes,
        "saves_copies": op.saves_copies,
        "works_in_place": op.works_in_place,
        "is_cpu_only": op.is_cpu_only,
        "for_training": declare(op.for_training) if op.for_training else 0,
        "gradients": gradients,
    }
