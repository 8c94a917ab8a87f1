"""ONNX operators, each run as a model of one node. ONNX has no `frame`, `lgamma` or `isclose`."""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from .. import _oracle as oracle
from .._oracle.formats import Array
from .arguments import (
    Window,
    family_of,
    is_batched,
    is_channels_first,
    offered,
    output_sizes,
    pad_mode,
    pad_pairs,
    pad_repeats,
    with_signature_of,
)

_OPSET = 22  # the first whose pools take bfloat16
_IR_VERSION = 10


def adapt(op: str) -> Callable[..., Any]:
    return with_signature_of(op, _TRANSLATIONS.get(family_of(op), lambda _: offered(False, op)))


def _type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


@functools.lru_cache(64)
def _session(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # a missing kernel is raised, and need not be logged too
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except errors.NotImplemented as error:
        raise NotImplementedError(str(error)) from error
    except errors.InvalidGraph as error:
        offered("Type Error" not in str(error), "a dtype that the operator's schema lacks")
        raise


def _run(
    operator: str, inputs: Sequence[Array], dtypes: Sequence[Any], **attributes: Any
) -> list[Array]:
    given = {f"in{i}": np.array(x, order="C") for i, x in enumerate(inputs)}
    wanted = {f"out{i}": dtype for i, dtype in enumerate(dtypes)}
    graph = helper.make_graph(
        [helper.make_node(operator, list(given), list(wanted), **attributes)],
        operator,
        [helper.make_tensor_value_info(k, _type(x.dtype), x.shape) for k, x in given.items()],
        [helper.make_tensor_value_info(k, _type(dtype), None) for k, dtype in wanted.items()],
    )
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    # Values go in and out as bytes, since ONNX Runtime knows no NumPy type for bfloat16.
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
    feed = {name: wrap(x, _type(x.dtype)) for name, x in given.items()}
    results = _session(model.SerializeToString()).run_with_ort_values(list(wanted), feed)
    return [
        np.ndarray(it.shape(), dtype, ctypes.string_at(it.data_ptr(), it.tensor_size_in_bytes()))
        for it, dtype in zip(results, dtypes, strict=True)
    ]


def _require_plain_input(call: Any) -> None:
    offered(is_channels_first(call) and is_batched(call), "an input other than N, C, spatial")


def _window_attributes(call: Any) -> dict[str, Any]:
    _require_plain_input(call)
    window = Window.of(call)
    offered(all(max(axis.padding) < axis.kernel for axis in window.axes), "wide padding")
    return {
        "kernel_shape": window.each("kernel"),
        "strides": window.each("stride"),
        "dilations": window.each("dilation"),
        "pads": window.low + window.high,
        "ceil_mode": int(call.ceil_mode),
    }


def _max_pool(call: Any) -> Any:
    dtypes = [call.x.dtype, np.int64] if call.return_mask else [call.x.dtype]
    values, *indices = _run("MaxPool", [call.x], dtypes, **_window_attributes(call))
    if not indices:
        return values
    # ONNX counts from the start of the tensor, not of the channel.
    planes = np.arange(math.prod(values.shape[:2])) * math.prod(call.x.shape[2:])
    return values, indices[0] - planes.reshape(*values.shape[:2], *[1] * (values.ndim - 2))


def _avg_pool(call: Any) -> Any:
    offered(call.divisor_override is None, "divisor_override")
    attributes = _window_attributes(call) | {"count_include_pad": int(not call.exclusive)}
    return _run("AveragePool", [call.x], [call.x.dtype], **attributes)[0]


def _adaptive_pool(call: Any) -> Any:
    _require_plain_input(call)
    offered(max(output_sizes(call)) == 1, "an adaptive pool that is not global")
    offered(not getattr(call, "return_mask", False), "return_mask")
    operator = "GlobalMaxPool" if "max" in call.op else "GlobalAveragePool"
    return _run(operator, [call.x], [call.x.dtype])[0]


def _pad(call: Any) -> Any:
    mode = pad_mode(call)
    offered(mode != "symmetric", "symmetric mode")
    offered(mode == "constant" or min(call.pad) >= 0, "cropping, which ONNX does before it pads")
    offered(mode != "reflect" or not pad_repeats(call), "a mirror wider than the axis")
    widths = np.array(pad_pairs(call), np.int64).T.ravel()
    value = oracle.cast(np.array(float(call.value)), call.x.dtype)
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return _run("Pad", [call.x, widths, value], [call.x.dtype], mode=mode)[0]


def _masked_select(call: Any) -> Any:
    x, mask = np.broadcast_arrays(call.x, call.mask)
    return _run("Compress", [x, mask.ravel()], [x.dtype])[0]


def _eye(call: Any) -> Any:
    shape = (call.num_rows, call.num_rows if call.num_columns is None else call.num_columns)
    return _run("EyeLike", [np.zeros(shape, call.dtype)], [call.dtype], k=call.k)[0]


_TRANSLATIONS: dict[str, Callable[[Any], Any]] = {
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "adaptive_pool": _adaptive_pool,
    "pad": _pad,
    "masked_select": _masked_select,
    "eye": _eye,
    "cast": lambda call: _run("Cast", [call.x], [call.dtype], to=_type(call.dtype))[0],
}
