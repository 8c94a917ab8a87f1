"""The updates of optimizers, and evenly spaced numbers."""

import torch

import halfulp

from .layer import Data, Layer, ordinary_data

_WEIGHTS = (3072, 768)


def _whole(*inputs):
    """With a scale of a tenth, small whole numbers give many results that nearly tie."""
    return [
        (it * 4).round() + 0.0 if i < 2 else (it * 4).round().abs() + 1
        for i, it in enumerate(inputs)
    ]


def _cancelling(dy):
    dy, count = dy.clone(), len(dy) // 4
    dy[:count] = torch.finfo(dy.dtype).max / 2
    dy[-count:] = -dy[:count]
    return dy


_DATA = ordinary_data() | {"whole_numbers": Data(inputs=_whole)}
_OF_SUMS = _DATA | {"cancelling": Data(dy=_cancelling, limit=50)}


def _update(name, op, shapes, *numbers, data=None, **args):
    def through(library):
        function = getattr(library, op)
        return lambda *inputs: function(*inputs, *numbers, **args)

    return Layer(name, through(halfulp), through(torch), shapes, data=data or {})


def _spaced(op, *numbers):
    return Layer(
        op,
        lambda like: getattr(halfulp, op)(*numbers, like=like),
        lambda like: getattr(torch, op)(*numbers, dtype=like.dtype),
        [(1,)],
        backward=False,
    )


LAYERS = [
    _update("sgd_step", "add", [_WEIGHTS] * 2, alpha=-0.1, data=_DATA),
    _update("adam_mean", "lerp", [_WEIGHTS] * 2, 1 - 0.9, data=_DATA),
    _update("adam_square", "addcmul", [_WEIGHTS] * 3, value=1 - 0.999, data=_DATA),
    _update("adam_step", "addcdiv", [_WEIGHTS] * 3, value=-0.001, data=_DATA),
    _update("add_in_cache", "add", [(64, 768)] * 2, alpha=0.1),
    _update("add_a_number", "add", [_WEIGHTS], 1e-8),
    _update("add_a_bias", "add", [(4096, 768), (768,)], alpha=0.1, data=_OF_SUMS),
    _update("lerp_by_gates", "lerp", [(2048, 768)] * 3),
    _update("lerp_by_rows", "lerp", [(2048, 768), (2048, 768), (2048, 1)]),
    _update("addcmul_by_channels", "addcmul", [(64, 1, 1), (8, 64, 56, 56), (64, 1, 1)]),
    _update("addcmul_short_rows", "addcmul", [(3,), (200_000, 3), (3,)]),
    _spaced("arange", 0, 1000, 0.001),
    _spaced("linspace", -1, 1, 1_000_000),
]
