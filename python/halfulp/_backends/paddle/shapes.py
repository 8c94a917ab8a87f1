"""The dtypes and shapes of an op's results in a graph, where a length may be -1 for unknown.

The op's shape rule gives the lengths. The kernel checks the call and gives the dtypes, at any
lengths that it accepts in place of the unknown ones.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ... import _native
from ..._declaration import Call, Op, Shape
from ..base import CPU, Backend
from .arrays import CODES


class _Unknown:
    """Any arithmetic or comparison with an unknown length has an unknown result.

    If a rule branches on one, it gets the answers that are planned, and then False.
    """

    def __init__(self, planned: Sequence[bool]) -> None:
        self.planned = planned
        self.answers: list[bool] = []

    def __bool__(self) -> bool:
        asked = len(self.answers)
        self.answers.append(asked < len(self.planned) and self.planned[asked])
        return self.answers[-1]

    def _same(self, other: object = None) -> Any:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __abs__ = _same
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __floor__ = _same
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _same


class _Array(NamedTuple):
    """What a shape rule may know of an array."""

    shape: Shape
    ndim: int


def _outcomes(call: Call, planned: Sequence[bool] = ()) -> Iterator[list[list[int]]]:
    """The shapes that the rule gives on each path through its branches."""
    assert call.op.shape is not None
    unknown = _Unknown(planned)
    arrays = {
        name: _Array([unknown if length < 0 else length for length in it.shape], it.ndim)
        for name, it in call.arrays().items()
    }
    shapes = call.op.shape(Call(call.backend, call.op, {**call.values, **arrays}))
    yield [[-1 if n is None or n is unknown else n for n in shape] for shape in shapes]
    for i in range(len(planned), len(unknown.answers)):
        yield from _outcomes(call, [*unknown.answers[:i], True])


def _broadcast(shapes: Sequence[Shape]) -> list[int]:
    """An unknown length must be 1 or equal to a known one, unless that is 1 itself."""
    axes = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return [max({*lengths} - {1}, default=1) for lengths in axes][::-1]


def _shapes(call: Call) -> list[list[int]]:
    if call.op.shape is None:
        return [_broadcast([it.shape for it in call.arrays().values()])] * len(call.op.results)
    return [
        [lengths[0] if len({*lengths}) == 1 else -1 for lengths in zip(*shapes, strict=True)]
        for shapes in zip(*_outcomes(call), strict=True)
    ]


def _examples(shapes: Mapping[str, Shape]) -> Iterator[dict[str, list[int]]]:
    """The shapes with their unknown lengths filled in, in one way after another."""
    unknown = [
        (name, axis) for name, it in shapes.items() for axis in range(-len(it), 0) if it[axis] < 0
    ]

    def filled(lengths: Mapping[int, int]) -> dict[str, list[int]]:
        example = {name: list(shape) for name, shape in shapes.items()}
        for name, axis in unknown:
            example[name][axis] = lengths.get(axis, 1)
        return example

    # The arrays may have to agree with each other.
    common = _broadcast([*shapes.values()])
    axes = sorted({axis for _, axis in unknown})
    agreed = {axis: abs(common[axis]) for axis in axes}
    yield filled(agreed)
    # One axis may have to agree with a different one, as in a matrix product.
    known = sorted({length for shape in shapes.values() for length in shape if length >= 0})
    for axis, length in itertools.product(axes, known):
        yield filled(agreed | {axis: length})
    # Some axes may have to be long. If all of them were, the size could overflow.
    for power in range(1, 63):
        for start, stop in itertools.combinations(range(len(axes) + 1), 2):
            if power * (stop - start) < 63:
                yield filled(dict.fromkeys(axes[start:stop], 1 << power))


def _dtypes(call: Call) -> list[int]:
    op, arrays = call.op, call.arrays()
    parameters = [call.values[name] for name in op.parameters]
    refusals: Counter[str] = Counter()
    for example in _examples({name: it.shape for name, it in arrays.items()}):
        described = {
            name: (0, CODES[arrays[name].dtype], shape, [0] * len(shape), CPU)
            for name, shape in example.items()
        }
        try:
            plans = _native.plan(op.kernel, [*map(described.get, op.arrays)], parameters)
        except ValueError as error:
            refusals[str(error)] += 1
        else:
            return [code for _, _, code in plans]
    # A refusal that is not about an example's lengths comes up again and again.
    raise ValueError(refusals.most_common(1)[0][0])


def graph_results(
    backend: Backend, op: Op, arrays: Sequence[Any], parameters: Sequence[Any]
) -> list[Any]:
    """Each result's dtype and shape in turn."""
    call = Call(backend, op, dict(zip(op.types, [*arrays, *parameters], strict=True)))
    return [field for result in zip(_dtypes(call), _shapes(call), strict=True) for field in result]
