"""Convolutions and transposed convolutions. All six functions run one op."""

from collections.abc import Mapping, Sequence
from typing import Any, SupportsIndex

from .._arguments import Array, Integers, integer, integers
from .._declaration import Aten, Call, Gradient, Shape
from .._derivatives import bilinear
from .._public import Request, differentiable
from .axes import spatial_axes
from .matmul import broadcast_tangent, declare_product
from .spatial_arguments import Padding, format_number, parsed_padding

__all__ = [
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
]


def _channel_axis(data_format: int) -> int:
    """It counts from the end, so it holds with or without a batch axis."""
    return -1 if data_format % 2 else -2 - data_format // 2


def _output_length(call: Call, index: int, length: Any) -> Any:
    def own(values: Sequence[Any], default: int) -> Any:
        return values[index if len(values) > 1 else 0] if values else default

    stride = own(call.stride, 1)
    if call.same_padding:
        return (length + stride - 1) // stride
    is_paired = len(call.padding) == 2 * (call.weight.ndim - 2)
    padding = sum(call.padding[2 * index :][:2]) if is_paired else 2 * own(call.padding, 0)
    extent = own(call.dilation, 1) * (call.weight.shape[2 + index] - 1) + 1
    if call.transposed:
        return (length - 1) * stride + extent - padding + own(call.output_padding, 0)
    return (length + padding - extent) // stride + 1


def _convolved_shape(call: Call) -> list[Shape]:
    shape, weight = list(call.x.shape), call.weight.shape
    for index, axis in enumerate(spatial_axes(len(shape), call.data_format)):
        shape[axis] = _output_length(call, index, shape[axis])
    channels = weight[1] * call.groups if call.transposed else weight[0]
    shape[_channel_axis(call.data_format)] = channels
    return [shape]


def _tangent(call: Call, bias: Any = None, **factors: Any) -> Any:
    if bias is not None:
        trailing = [1] * (-1 - _channel_axis(call.data_format))
        bias = broadcast_tangent(call, bias.reshape([bias.shape[0], *trailing]))
    return bilinear(call, factors, bias)


def _batch_as_images(call: Call, image: str, shared: Mapping[str, Any]) -> Any:
    """With one weight and one bias for all the samples, their images make one batch."""
    images = call.values[image]
    changes = {name: it for name, it in shared.items() if name != image}
    if images.ndim == len(spatial_axes(0, call.data_format)) + 2:
        return call.run(**changes)
    changes |= {image: images.flatten(0, 1), "order": [axis - 1 for axis in call.order[1:]]}
    if call.op.gradient:
        size, batch, *rest = call.shape
        changes |= {"shape": [size * batch, *rest], "strides": [0] * (images.ndim - 1)}
    return call.run(**changes).unflatten(0, images.shape[:2])


def _batch_as_groups(call: Call, target: str) -> Any:
    """Each sample's channels become groups of their own."""

    def joined_axis(name: str) -> int:
        return 0 if name in ("weight", "bias") else _channel_axis(call.data_format)

    def joined(array: Any, axis: int) -> Any:
        axis %= array.ndim - 1
        return array.movedim(0, axis).flatten(axis, axis + 1)

    changes = {name: joined(it, joined_axis(name)) for name, it in call.arrays().items()}
    size, axis = next(iter(call.arrays().values())).shape[0], joined_axis(target)
    if call.op.gradient:
        shape = list(call.shape[1:])
        shape[axis] *= size
        changes |= {"shape": shape, "strides": [0] * len(shape)}
    result = call.run(**changes, groups=call.groups * size, order=())
    axis %= result.ndim
    return result.unflatten(axis, [size, result.shape[axis] // size]).movedim(axis, 0)


def _batch(call: Call, shared: Mapping[str, Any]) -> Any:
    target = call.op.gradient.of[0] if call.op.gradient else "out"
    image = "x" if target == "out" else "grad_out"
    if target in ("out", "x") and call.arrays().keys() - {image} <= shared.keys():
        return _batch_as_images(call, image, shared)
    return _batch_as_groups(call, target)


CONV = declare_product(
    "conv(Tensor x, Tensor weight, Tensor? bias, int data_format, SymInt[] stride, "
    "SymInt[] padding, SymInt[] dilation, bool same_padding, SymInt groups, bool transposed, "
    "SymInt[] output_padding)",
    shape=_convolved_shape,
    gradients=[
        Gradient("conv_backward_x", saves=("weight",)),
        Gradient("conv_backward_weight", ("weight",), saves=("x",)),
        Gradient("conv_backward_bias", ("bias",)),
    ],
    tangent=_tangent,
    batch=_batch,
    # PyTorch's six functions add a missing batch axis, and then call one of the first two.
    replaces=[
        Aten("convolution", "convolution"),
        Aten("_convolution_mode", "convolution_in_mode"),
        Aten("_convolution", "convolution"),
        Aten("convolution_backward", "convolution_gradients"),
    ],
)


def _options(
    op: str, stride: Any, padding: Any, dilation: Any, groups: Any, data_format: Any
) -> tuple[Any, ...]:
    layout = format_number(op, data_format)
    widths, is_same = parsed_padding(op, padding, layout)
    stride, dilation = integers(op, "stride", stride), integers(op, "dilation", dilation)
    return layout, stride, widths, dilation, is_same, integer(op, "groups", groups)


def _conv(op: str, arrays: Sequence[Any], *options: Any) -> Request:
    return CONV, arrays, (*_options(op, *options), False, ())


def _transposed(op: str, arrays: Sequence[Any], output_padding: Any, *options: Any) -> Request:
    extra = integers(op, "output_padding", output_padding)
    return CONV, arrays, (*_options(op, *options), True, extra)


@differentiable
def conv1d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    dilation: Integers = 1,
    groups: SupportsIndex = 1,
    data_format: str = "NCL",
) -> Request:
    """Like `conv2d`, over one axis. `data_format` is "NCL" or "NLC"."""
    return _conv("conv1d", (x, weight, bias), stride, padding, dilation, groups, data_format)


@differentiable
def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    dilation: Integers = 1,
    groups: SupportsIndex = 1,
    data_format: str = "NCHW",
) -> Request:
    """The cross-correlation of x with the weight, plus the bias, rounded once.

    Args:
        x: An array of a floating dtype, with or without its batch axis.
        weight: Its shape is [out, in / groups, height, width], whatever the data format.
        bias: Its shape is [out].
        stride: The step from one window to the next: one number, or one for each axis.
        padding: One width; one for each axis; [before, after] for each, flat or as pairs;
            "VALID" for none; or "SAME" for ceil(length / stride) outputs. A tap in the padding
            is left out of its sum.
        dilation: The step from one tap to the next.
        groups: The channels form so many equal groups, each with its own part of the weight.
        data_format: "NCHW" or "NHWC": the order of the axes in the shape, not in memory.
    """
    return _conv("conv2d", (x, weight, bias), stride, padding, dilation, groups, data_format)


@differentiable
def conv3d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    dilation: Integers = 1,
    groups: SupportsIndex = 1,
    data_format: str = "NCDHW",
) -> Request:
    """Like `conv2d`, over three axes. `data_format` is "NCDHW" or "NDHWC"."""
    return _conv("conv3d", (x, weight, bias), stride, padding, dilation, groups, data_format)


@differentiable
def conv_transpose1d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    output_padding: Integers = 0,
    groups: SupportsIndex = 1,
    dilation: Integers = 1,
    data_format: str = "NCL",
) -> Request:
    """Like `conv_transpose2d`, over one axis. `data_format` is "NCL" or "NLC"."""
    options = stride, padding, dilation, groups, data_format
    return _transposed("conv_transpose1d", (x, weight, bias), output_padding, *options)


@differentiable
def conv_transpose2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    output_padding: Integers = 0,
    groups: SupportsIndex = 1,
    dilation: Integers = 1,
    data_format: str = "NCHW",
) -> Request:
    """The gradient of `conv2d` with respect to its input, at dy = x, plus the bias, rounded once.

    Args:
        x: An array of a floating dtype, with or without its batch axis.
        weight: Its shape is [in, out / groups, height, width], whatever the data format.
        bias: Its shape is [out].
        stride: The step in the result from one element of x to the next.
        padding: How much is cut from the result's ends. It is spelled as in `conv2d`, but cannot
            be "SAME".
        output_padding: More outputs at the end of each axis, fewer than its stride or dilation.
        groups: The channels form so many equal groups, each with its own part of the weight.
        dilation: The step from one tap to the next.
        data_format: "NCHW" or "NHWC": the order of the axes in the shape, not in memory.
    """
    options = stride, padding, dilation, groups, data_format
    return _transposed("conv_transpose2d", (x, weight, bias), output_padding, *options)


@differentiable
def conv_transpose3d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    output_padding: Integers = 0,
    groups: SupportsIndex = 1,
    dilation: Integers = 1,
    data_format: str = "NCDHW",
) -> Request:
    """Like `conv_transpose2d`, over three axes. `data_format` is "NCDHW" or "NDHWC"."""
    options = stride, padding, dilation, groups, data_format
    return _transposed("conv_transpose3d", (x, weight, bias), output_padding, *options)
