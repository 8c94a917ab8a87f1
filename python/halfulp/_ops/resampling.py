"""The ops that resample an array: `interpolate` and `dropout`."""

import math
from collections.abc import Sequence
from typing import Any

from .. import _arguments as arguments
from .._arguments import Array, Integers, flag, integers, real, refusal
from .._backends import backend_of
from .._declaration import Aten, Call, Gradient, Op, Shape
from .._derivatives import linear
from .._public import Request, add_gradient, differentiable, public
from .axes import batch_images, spatial_axes
from .dropout_key import dropout_key

__all__ = ["dropout", "interpolate"]

# The values are the numbers of InterpolateMode in C++.
_MODES = {
    "nearest": 0,
    "nearest-exact": 1,
    "linear": 2,
    "bilinear": 2,
    "trilinear": 2,
    "bicubic": 3,
}
_RANKS_OF_MODES = {"bilinear": 2, "trilinear": 3, "bicubic": 2}
# PyTorch's ops, each with its mode and its number of spatial axes.
_UPSAMPLINGS = {
    **{f"upsample_nearest{rank}d": (_MODES["nearest"], rank) for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": (_MODES["nearest-exact"], rank) for rank in (1, 2, 3)},
    "upsample_linear1d": (_MODES["linear"], 1),
    **{f"upsample_{mode}{rank}d": (_MODES[mode], rank) for mode, rank in _RANKS_OF_MODES.items()},
}


def _scaled(length: Any, scale: float) -> Any:
    """A whole scale leaves a compiler an expression that it can simplify."""
    return length * int(scale) if scale == int(scale) else math.floor(length * scale)


def _interpolated_shape(call: Call) -> list[Shape]:
    shape = list(call.x.shape)
    for i, axis in enumerate(spatial_axes(len(shape), call.data_format)):
        shape[axis] = call.size[i] if call.size else _scaled(shape[axis], call.values[f"scale{i}"])
    return [shape]


INTERPOLATE = Op(
    "interpolate(Tensor x, int data_format, int mode, SymInt[] size, float scale0, float scale1, "
    "float scale2, bool align_corners, bool recompute_scale_factor)",
    shape=_interpolated_shape,
    gradients=[Gradient("interpolate_backward")],
    tangent=linear,
    batch=batch_images,
    is_cpu_only=True,
    is_exact_in_float32=True,
    replaces=[
        Aten(name + overload, rule, constants)
        for name, constants in _UPSAMPLINGS.items()
        for overload, rule in [("", "upsample"), (".vec", "upsample_by_either")]
    ],
)


def _format_number(x: Array, data_format: Any) -> int:
    if data_format is not None:
        formats = arguments.DATA_FORMATS
        return arguments.choice("interpolate", "data_format", data_format, formats, upper=True)
    backend_of("interpolate", "x", x)
    if not 3 <= x.ndim <= 5:
        rule = "x must have a batch axis, a channel axis and 1 to 3 spatial axes"
        raise ValueError(f"interpolate: {rule}, got shape {list(x.shape)}")
    return int(2 * (x.ndim - 3))


def _for_each_axis(name: str, values: Sequence[Any], rank: int) -> Sequence[Any]:
    if len(values) not in (1, rank):
        allowed = f"one value, or one for each of the {rank} spatial axes"
        raise ValueError(refusal("interpolate", name, allowed, values))
    return values if len(values) == rank else [*values] * rank


@differentiable
def interpolate(
    x: Array,
    size: Integers | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    data_format: str | None = None,
) -> Request:
    """Resizes 1 to 3 spatial axes. Positions and weights are exact, and results are rounded once.

    Args:
        x: The array. Without a `data_format`, its axes are [batch, channels, spatial...].
        size: The result's length along every spatial axis, or along each.
        scale_factor: In place of `size`, for floor(length * scale_factor) outputs, which lie
            1 / scale_factor pixels apart.
        mode: "nearest" or "nearest-exact", which copy the pixels that PyTorch picks; "linear" in
            any number of axes, or "bilinear" and "trilinear"; or "bicubic".
        align_corners: Puts the first and the last output on the first and the last pixel.
        recompute_scale_factor: Uses `scale_factor` only to find the size.
        antialias: Must be False.
        data_format: A pooling format such as "NHWC", with which the batch axis is optional.
    """
    op = "interpolate"
    layout = _format_number(x, data_format)
    rank = layout // 2 + 1
    code = arguments.choice(op, "mode", mode, _MODES, upper=False)
    if (needed := _RANKS_OF_MODES.get(mode.lower(), rank)) != rank:
        raise ValueError(f"{op}: mode {mode!r} needs {needed} spatial axes, got {rank}")
    if flag(op, "antialias", antialias):
        raise ValueError(refusal(op, "antialias", "False", antialias))
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{op}: give either size or scale_factor")
    lengths: Sequence[int] = ()
    scales: Sequence[float] = ()
    if size is not None:
        lengths = _for_each_axis("size", integers(op, "size", size), rank)
    else:
        given = _for_each_axis("scale_factor", arguments.items(scale_factor), rank)
        scales = [real(op, "scale_factor", scale) for scale in given]
    aligns = align_corners is not None and flag(op, "align_corners", align_corners)
    recomputes = recompute_scale_factor is not None and flag(
        op, "recompute_scale_factor", recompute_scale_factor
    )
    padded = [*scales, 0.0, 0.0, 0.0][:3]
    return INTERPOLATE, (x,), (layout, code, lengths, *padded, aligns, recomputes)


DROPOUT = Op(
    "dropout(Tensor x, Tensor key, float p, int[] shared_axes)",
    shape=lambda call: [call.x.shape],
    gradients=[Gradient("dropout_backward", saves=("key",))],
    tangent=linear,
    is_cpu_only=True,
    is_reproducible_only=True,
    is_exact_in_float32=True,
    replaces=[
        *(Aten(name, name) for name in ("dropout", "feature_dropout")),
        *(Aten(name, name) for name in ("alpha_dropout", "feature_alpha_dropout")),
        Aten("native_dropout", "dropout_with_mask"),
    ],
)


def _dropout_request(x: Array, p: Any, training: Any, shared_axes: Any, key: Any) -> Request:
    p = real("dropout", "p", p)
    if not 0 <= p <= 1:  # The kernel would not see a bad p outside training.
        raise ValueError(refusal("dropout", "p", "from 0 to 1", p))
    axes = integers("dropout", "shared_axes", shared_axes, may_be_empty=True)
    if not flag("dropout", "training", training) or p == 0:
        p, key = 0.0, 0 if key is None else key  # As in PyTorch, this draws nothing.
    return DROPOUT, (x, dropout_key("dropout", key, x)), (p, axes)


@public
def dropout(
    x: Array, p: float = 0.5, training: bool = True, *, shared_axes: Integers = (), key: Any = None
) -> Request:
    """x / (1 - p), rounded once, with each element set to zero with probability p.

    The mask depends only on the key, p and the shape: not on strides, threads or the processor.

    Args:
        x: The array.
        p: The probability of dropping an element.
        training: If False, nothing is dropped or scaled.
        shared_axes: The axes along which all elements are kept or dropped together. `(2, 3)`
            drops whole channels of images.
        key: An integer, or an int64 array of one element. By default it is one draw from the global
            generator of x's framework.
    """
    return _dropout_request(x, p, training, shared_axes, key)


def _dropout_with_key(
    x: Array, p: float = 0.5, training: bool = True, *, shared_axes: Integers = (), key: Any = None
) -> Request:
    if key is None:
        raise TypeError("dropout: its gradient needs the key that the forward call was given")
    return _dropout_request(x, p, training, shared_axes, key)


_dropout_with_key.__name__ = "dropout"
add_gradient(_dropout_with_key)
