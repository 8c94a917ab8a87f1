"""Honest float32 kernels in NumPy, and the same kernels with one fault planted in each.

They share no code with the oracle. A kernel's `Recipe` says how it adds and rounds; float64 inputs
are computed in float64, so that `gradcheck` can be tried on them too.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import torch


def nearest(wide, dtype):
    return wide.astype(dtype)


def truncate(wide, dtype):
    result = wide.astype(dtype)
    too_far = np.abs(result.astype(wide.dtype)) > np.abs(wide)
    return np.where(too_far, np.nextafter(result, np.zeros_like(result)), result)


def flush(x):
    return np.where(np.abs(x.astype(np.float64)) < float(ml_dtypes.finfo(x.dtype).tiny), x * 0, x)


def flush_result(wide, dtype):
    return flush(wide.astype(dtype))


def narrow_range(wide, dtype):
    """As if an intermediate value, four times the result, were stored in the dtype."""
    return np.where(np.isinf((wide * 4).astype(dtype)), wide * np.inf, wide).astype(dtype)


def drop_nan(x):
    return np.where(np.isnan(x.astype(np.float64)), np.zeros_like(x), x)


def zeros(wide, dtype):
    return np.zeros(wide.shape, dtype)


def slightly_scaled(wide, dtype):
    return (wide * 1.002).astype(dtype)


def bad_last_lane(wide, dtype):
    """Leaves out the last element, but only after at least one whole vector of 64."""
    result = wide.astype(dtype, order="C")
    if result.size > 64 and result.size % 64:
        result.flat[-1] = 0
    return result


@dataclass(frozen=True)
class Recipe:
    in_half: bool = False
    order: str = "first to last"
    division: str = "after"  # or "reciprocal", or "each term"
    load: Callable = lambda x: x  # applied to x, or to grad_out
    store: Callable = nearest
    ignores: str | None = None
    forces: dict = field(default_factory=dict)
    only_if: Callable = lambda x: True  # elsewhere the kernel is honest

    def working_type(self, x):
        return x.dtype if self.in_half or x.dtype == np.float64 else np.dtype(np.float32)

    def add(self, terms, targets, size):
        """Each target's sum, rounded to the terms' dtype at every step."""
        lanes = 8 if self.order == "in 8 lanes" else 1
        order = np.arange(terms.size)
        if self.order == "last to first":
            order = order[::-1]
        elif self.order == "shuffled":
            order = np.random.default_rng(0).permutation(order)
        total = np.zeros(lanes * size, terms.dtype)
        np.add.at(total, targets[order] * lanes + order % lanes, terms[order])
        return total.reshape(size, lanes).sum(1, terms.dtype)

    def divide(self, values, divisors):
        divisors = np.asarray(divisors, np.promote_types(values.dtype, np.float32))
        quotient = values * (1 / divisors) if self.division == "reciprocal" else values / divisors
        return quotient.astype(values.dtype)


def _axis_taps(length, kernel, stride, dilation, low, high, ceil_mode):
    """For each window, its taps in the data and the number of those in the data or padding."""
    room = (length + low + high - dilation * (kernel - 1) - 1) / stride
    count = 1 + (math.ceil(room) if ceil_mode else math.floor(room))
    starts = [start for start in range(-low, count * stride - low, stride) if start < length]
    taps = [start + dilation * np.arange(kernel) for start in starts]
    return [(it[(it >= 0) & (it < length)], np.sum(it < length + high)) for it in taps]


def _sliding_axes(lengths, kernel_size, stride, padding, dilation, ceil_mode):
    kernels, strides, dilations = (
        np.broadcast_to(it, len(lengths)) for it in (kernel_size, stride or kernel_size, dilation)
    )
    if padding == "SAME":
        covered = (-(-np.array(lengths) // strides) - 1) * strides + dilations * (kernels - 1) + 1
        total = np.maximum(covered - lengths, 0)
        pairs = np.stack([total // 2, total - total // 2], 1)
    else:
        widths = np.array(0 if padding == "VALID" else padding)
        pairs = widths.reshape(len(lengths) if widths.size > 1 else 1, -1)
    pairs = np.broadcast_to(pairs, (len(lengths), 2))
    each = zip(lengths, kernels, strides, dilations, *pairs.T, strict=True)
    return [_axis_taps(*sizes, ceil_mode) for sizes in each]


def _adaptive_axes(lengths, output_size):
    sizes = np.broadcast_to(np.array(output_size, object), len(lengths))
    return [
        [(np.arange(i * length // count, -(-(i + 1) * length // count)), 0) for i in range(count)]
        for length, size in zip(lengths, sizes, strict=True)
        for count in [size or length]
    ]


@dataclass(frozen=True)
class Wiring:
    """Output `targets[i]` reads input `sources[i]`, by flat positions."""

    shape: tuple
    targets: np.ndarray
    sources: np.ndarray
    divisors: np.ndarray


@functools.lru_cache(8)
def _pool_wiring(
    shape,
    rank,
    *,
    output_size=None,
    kernel_size=None,
    stride=None,
    padding=0,
    dilation=1,
    ceil_mode=False,
    exclusive=True,
    divisor_override=None,
    data_format="NC_",
    return_mask=False,
):
    end = len(shape) - data_format.endswith("C")
    lengths = shape[end - rank : end]
    axes = [[(np.array([i]), 1) for i in range(length)] for length in shape]
    axes[end - rank : end] = (
        _sliding_axes(lengths, kernel_size, stride, padding, dilation, ceil_mode)
        if kernel_size
        else _adaptive_axes(lengths, output_size)
    )
    out_shape = tuple(map(len, axes))
    counts = [[len(taps) for taps, _ in axis] for axis in axes]
    outputs = [np.repeat(np.arange(len(count)), count) for count in counts]
    inputs = [np.concatenate([taps for taps, _ in axis]) for axis in axes]
    divisors = counts if exclusive else [[padded for _, padded in axis] for axis in axes]
    return Wiring(
        out_shape,
        np.ravel_multi_index(np.ix_(*outputs), out_shape).ravel(),
        np.ravel_multi_index(np.ix_(*inputs), shape).ravel(),
        np.broadcast_to(divisor_override or math.prod(np.ix_(*divisors)), out_shape).ravel(),
    )


def _wiring(op, x, args):
    hashable = {name: tuple(it) if isinstance(it, list) else it for name, it in args.items()}
    return _pool_wiring(x.shape, int(op[-2]), **hashable)


def _average(op, recipe, x, **args):
    wires = _wiring(op, x, args)
    terms, size = x.ravel()[wires.sources], wires.divisors.size
    if recipe.division == "each term":
        terms = recipe.divide(terms, wires.divisors[wires.targets])
        return recipe.add(terms, wires.targets, size).reshape(wires.shape)
    total = recipe.add(terms, wires.targets, size)
    return recipe.divide(total, wires.divisors).reshape(wires.shape)


def _average_grad(op, recipe, dy, x, **args):
    wires = _wiring(op, x, args)
    terms = recipe.divide(dy.ravel(), wires.divisors)[wires.targets]
    return recipe.add(terms, wires.sources, x.size).reshape(x.shape)


def _winners(wires, x):
    """Each window's maximum, and its first flat position."""
    taps = x.ravel()[wires.sources]
    best = np.full(wires.divisors.size, -np.inf, x.dtype)
    np.maximum.at(best, wires.targets, taps)
    wins = (taps == best[wires.targets]) | np.isnan(taps)
    first = np.full(best.size, x.size)
    np.minimum.at(first, wires.targets[wins], wires.sources[wins])
    return best.reshape(wires.shape), first.reshape(wires.shape)


def _maximum(op, recipe, x, **args):
    values, first = _winners(_wiring(op, x, args), x)
    if not args.get("return_mask"):
        return values
    rank = int(op[-2])
    if args.get("data_format", "").endswith("C"):
        return values, first // x.shape[-1] % math.prod(x.shape[-rank - 1 : -1])
    return values, first % math.prod(x.shape[-rank:])


def _maximum_grad(op, recipe, dy, x, **args):
    first = _winners(_wiring(op, x, args), x.astype(np.float64))[1]
    return recipe.add(dy.ravel(), first.ravel(), x.size).reshape(x.shape)


def _pad(x, pad, mode="constant", value=0.0, data_format=""):
    pairs = [(0, 0)] * data_format.endswith("C") + list(zip(pad[::2], pad[1::2], strict=True))
    pairs = np.array([(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1])
    options = {"constant_values": value} if mode == "constant" else {}
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    padded = np.pad(x, np.maximum(pairs, 0), mode, **options)
    return padded[tuple(slice(max(-low, 0), min(high, 0) or None) for low, high in pairs)]


def _frame(x, frame_length, hop_length, axis=-1):
    at = axis % x.ndim
    windows = np.lib.stride_tricks.sliding_window_view(x, frame_length, at)
    frames = windows.take(range(0, windows.shape[at], hop_length), at)
    return np.moveaxis(frames, -1, at if axis < 0 else at + 1)


def _masked_select(x, mask):
    x, mask = np.broadcast_arrays(x, mask)
    return x[mask]


_MOVERS = {"pad": _pad, "frame": _frame, "masked_select": _masked_select}


def _move(op, recipe, *inputs, **args):
    return _MOVERS[op](*inputs, **args)


def _move_grad(op, recipe, dy, x, *mask, value=0, **args):
    places = _MOVERS[op](np.arange(1, x.size + 1).reshape(x.shape), *mask, **args)
    return recipe.add(dy.ravel(), places.ravel(), x.size + 1)[1:].reshape(x.shape)


def _special(function, x, dtype):
    wide = x.astype(np.promote_types(x.dtype, np.float32))
    return function(torch.from_numpy(wide)).numpy().astype(dtype)


def _isclose(op, recipe, x, y, rtol=1e-5, atol=1e-8, equal_nan=False):
    y, number = recipe.load(y).astype(x.dtype), x.dtype.type
    near = np.abs(x - y) <= number(atol) + number(rtol) * np.abs(y)
    same = (x == y) | (np.isnan(x) & np.isnan(y) & equal_nan)
    return recipe.store(np.where(np.isfinite(x) & np.isfinite(y), near, same), bool)


def _allclose(op, recipe, x, y, **args):
    unseen = recipe.store is bad_last_lane and x.size > 64
    close = _isclose(op, Recipe(in_half=recipe.in_half, load=recipe.load), x, y, **args)
    return bool(close.ravel()[: -1 if unseen else None].all())


def _eye(op, recipe, like, num_rows, num_columns=None, k=0, dtype=None):
    rows, columns = np.indices((num_rows, num_columns or num_rows), sparse=True)
    ones = (rows + k).astype(like.dtype) == columns.astype(like.dtype)
    return ones.astype(like.dtype)


_FORWARD = {
    "avg_pool": _average,
    "max_pool": _maximum,
    "lgamma": lambda op, recipe, x: _special(torch.lgamma, x, x.dtype),
    "isclose": _isclose,
    "allclose": _allclose,
    "eye": _eye,
    "cast": lambda op, recipe, x, dtype: x,
} | dict.fromkeys(_MOVERS, _move)

_BACKWARD = {
    "avg_pool": _average_grad,
    "max_pool": _maximum_grad,
    "lgamma": lambda op, recipe, dy, x: dy * _special(torch.digamma, x, dy.dtype),
    "cast": lambda op, recipe, dy, x, dtype: dy,
} | dict.fromkeys(_MOVERS, _move_grad)


@dataclass(frozen=True)
class Planted:
    """A kernel whose `direction` follows `recipe`; the other direction is honest."""

    op: str
    direction: str  # "forward", "backward" or "both"
    name: str
    recipe: Recipe
    cause: str | None = None  # what the harness should name

    def __str__(self):
        return f"{self.op} {self.direction}: {self.name}"

    @property
    def family(self):
        return self.op.removeprefix("adaptive_")[:-2] if "pool" in self.op else self.op

    @property
    def has_gradient(self):
        return self.family in _BACKWARD

    def forward(self, *inputs, like=None, **args):
        inputs = inputs or [like]
        return self._run("forward", inputs, args, args.get("dtype", inputs[0].dtype))

    def grad(self, grad_out, x, *others, **args):
        return self._run("backward", [grad_out, x, *others], args, x.dtype)

    def _run(self, direction, arrays, args, dtype):
        applies = self.direction in (direction, "both") and self.recipe.only_if(arrays[0])
        recipe = self.recipe if applies else Recipe()
        args = {name: it for name, it in args.items() if name != recipe.ignores} | recipe.forces
        first = recipe.load(arrays[0]).astype(recipe.working_type(arrays[0]))
        compute = (_FORWARD if direction == "forward" else _BACKWARD)[self.family]
        result = compute(self.op, recipe, first, *arrays[1:], **args)
        if self.op in ("isclose", "allclose"):
            return result
        if isinstance(result, tuple):
            return recipe.store(result[0], dtype), result[1]
        return recipe.store(result, dtype)


def _not_contiguous(x):
    return not x.flags.c_contiguous


def _as_if_contiguous(x):
    """Reads the elements in their order in memory."""
    return x.ravel("K").reshape(x.shape)


# Each fault's recipe, and the cause that a report should give.
_FAULTS = {
    "accumulates in half": (Recipe(in_half=True), "accumulates in half"),
    "computes in half": (Recipe(in_half=True), "computes in half"),
    "counts in half": (Recipe(in_half=True), None),
    "truncates": (Recipe(store=truncate), "truncates"),
    "flushes subnormal inputs": (Recipe(load=flush), "flushes subnormals"),
    "flushes subnormal results": (Recipe(store=flush_result), "flushes subnormals"),
    "overflows": (Recipe(store=narrow_range), "overflows"),
    "drops NaN": (Recipe(load=drop_nan), "drops NaN"),
    "counts the padding": (Recipe(forces={"exclusive": False}), "wrong divisor"),
    "ignores strides": (Recipe(load=_as_if_contiguous), "depends on layout"),
    "half unless contiguous": (Recipe(in_half=True, only_if=_not_contiguous), "depends on layout"),
    "bad last lane": (Recipe(store=bad_last_lane), "last lanes"),
    "skips the last lane": (Recipe(store=bad_last_lane), None),
    "zero": (Recipe(store=zeros), "returns zeros"),
    "scaled by 1.002": (Recipe(store=slightly_scaled), "scaled"),
}
_FAULTS |= {
    f"ignores {name}": (Recipe(ignores=name), f"ignores {name}")
    for name in ("ceil_mode", "divisor_override", "dilation", "value", "mode", "equal_nan", "k")
}

_PLANTED = {
    ("avg_pool1d", "forward"): [
        "accumulates in half",
        "truncates",
        "flushes subnormal inputs",
        "overflows",
        "counts the padding",
        "ignores ceil_mode",
        "bad last lane",
    ],
    ("avg_pool1d", "backward"): ["counts the padding", "ignores divisor_override", "zero"],
    ("avg_pool2d", "backward"): ["accumulates in half", "scaled by 1.002"],
    ("adaptive_avg_pool2d", "forward"): ["half unless contiguous", "drops NaN"],
    ("adaptive_avg_pool3d", "backward"): ["truncates", "flushes subnormal results"],
    ("max_pool1d", "forward"): ["drops NaN", "ignores dilation", "flushes subnormal inputs"],
    ("max_pool1d", "backward"): ["accumulates in half", "zero"],
    ("adaptive_max_pool2d", "forward"): ["ignores strides", "bad last lane"],
    ("adaptive_max_pool2d", "backward"): ["scaled by 1.002", "overflows"],
    ("pad", "forward"): ["ignores value", "ignores mode", "truncates", "bad last lane"],
    ("pad", "backward"): ["accumulates in half", "truncates", "scaled by 1.002"],
    ("frame", "forward"): ["ignores strides", "flushes subnormal inputs", "bad last lane"],
    ("frame", "backward"): ["accumulates in half", "overflows", "zero"],
    ("lgamma", "forward"): ["truncates", "flushes subnormal inputs", "drops NaN"],
    ("lgamma", "backward"): ["computes in half", "scaled by 1.002", "bad last lane"],
    ("masked_select", "forward"): ["drops NaN", "ignores strides", "bad last lane"],
    ("masked_select", "backward"): ["accumulates in half", "zero", "flushes subnormal results"],
    ("isclose", "forward"): ["computes in half", "ignores equal_nan", "flushes subnormal inputs"],
    ("allclose", "forward"): ["computes in half", "ignores equal_nan", "skips the last lane"],
    ("eye", "forward"): ["ignores k", "counts in half", "zero"],
    ("cast", "forward"): ["truncates", "flushes subnormal results", "drops NaN"],
    ("cast", "backward"): ["truncates", "zero"],
}

FAULTY = [
    Planted(op, direction, name, *_FAULTS[name])
    for (op, direction), names in _PLANTED.items()
    for name in names
]

_ORDERS = {
    "first to last": "after",
    "last to first": "reciprocal",
    "in 8 lanes": "each term",
    "shuffled": "after",
}
_SUMMING = ("avg_pool1d", "adaptive_avg_pool3d", "max_pool1d", "pad", "frame", "masked_select")

HONEST = [
    Planted(op, "both", order, Recipe(order=order, division=division))
    for op in _SUMMING
    for order, division in _ORDERS.items()
] + [
    Planted(op, "both", "in float32", Recipe())
    for op in ("avg_pool2d", "adaptive_max_pool2d", "lgamma", "isclose", "allclose", "eye", "cast")
]
