"""Reductions and running sums."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

import halfulp
from layers.layer import Data, Layer, ordinary_data


def _cancelling(x: torch.Tensor, axis: int) -> torch.Tensor:
    """Terms of every size, in which the second half of each row takes away the first."""
    first = x.narrow(axis, 0, x.shape[axis] // 2)
    bits = torch.randint(256, (*first.shape[:-1], first.shape[-1] * x.itemsize), dtype=torch.uint8)
    first = bits.view(x.dtype).nan_to_num(0, 0, 0)
    return torch.cat([first, -first], axis)


def _data(op: str, axis: int) -> dict[str, Data]:
    data = ordinary_data(axis) | {
        "offset": Data(x=lambda x: x + 100),
        "saturated": Data(x=lambda x: (20 * x.float()).softmax(axis)),
    }
    if op in ("sum", "mean", "cumsum"):
        data["cancelling"] = Data(x=partial(_cancelling, axis=axis), limit=50)
    return data


def _layer(
    name: str, op: str, shape: Sequence[int], axis: Any = None, ord: float = 2, **options: Any
) -> Layer:
    more = {"ord": ord} if op == "vector_norm" else {}
    theirs = getattr(torch.linalg if more else torch, op)
    if options.pop("has_data", options.get("is_named")):
        options["data"] = _data(op, -1 if axis is None else axis)
    ours = partial(getattr(halfulp, op), axis=axis, **more)
    return Layer(name, ours, partial(theirs, dim=axis, **more), [shape], **options)


_IMAGES = (16, 64, 56, 56)

LAYERS = [
    _layer("sum_all", "sum", (2048, 2048), is_named=True),
    _layer("bias_gradient", "sum", (4096, 768), 0, is_named=True),
    _layer("mean_rows", "mean", (4096, 768), -1, is_named=True),
    _layer("var_rows", "var", (4096, 768), -1, is_named=True),
    _layer("gradient_norm", "vector_norm", (3072, 768), is_named=True),
    _layer("cumsum_vocabulary", "cumsum", (32, 49152), -1, is_named=True),
    *(_layer(f"sum_rows_of_{n}", "sum", (2**20 // n, n), -1) for n in (1, 3, 16, 49, 100, 2**20)),
    _layer("sum_of_pairs", "sum", (2, 2**19), 0),
    _layer("sum_three_columns", "sum", (2**18, 3), 0),
    _layer("sum_middle", "sum", (32, 128, 384), 1),
    _layer("sum_short_middle", "sum", (4096, 8, 48), 1),
    _layer("sum_conv_bias", "sum", _IMAGES, (0, 2, 3)),
    _layer("sum_conv_bias_last", "sum", _IMAGES, (0, 2, 3), channels_last=True),
    _layer("sum_small_conv_bias", "sum", (32, 512, 7, 7), (0, 2, 3)),
    _layer("mean_pixels_last", "mean", (32, 512, 7, 7), (2, 3), channels_last=True),
    _layer("mean_channels", "mean", _IMAGES, 1),
    _layer("var_long_row", "var", (2**20,)),
    _layer("var_columns", "var", (2048, 768), 0),
    _layer("std_rows", "std", (2048, 768), -1, has_data=True),
    _layer("std_rows_of_2", "std", (2**18, 2), -1, has_data=True),
    _layer("norm_rows", "vector_norm", (2**14, 128), -1),
    _layer("norm_channels", "vector_norm", _IMAGES, 1),
    _layer("norm_1", "vector_norm", (2048, 768), ord=1),
    _layer("norm_infinity", "vector_norm", (2048, 768), -1, ord=math.inf),
    _layer("logsumexp_vocabulary", "logsumexp", (32, 49152), -1, has_data=True),
    _layer("logsumexp_experts", "logsumexp", (2**16, 8), -1),
    _layer("logsumexp_columns", "logsumexp", (1024, 768), 0),
    _layer("cumsum_long_row", "cumsum", (2**20,), 0),
    _layer("cumsum_columns", "cumsum", (1024, 768), 0),
    _layer("cumsum_rows_of_16", "cumsum", (2**16, 16), -1),
]
