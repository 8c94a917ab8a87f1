"""The pointwise functions."""

from functools import partial

import torch
import torch.nn.functional as F

import halfulp

from .layer import Data, Layer, ordinary_data

SHAPE = (1024, 3072)


def positive(shape=SHAPE):
    return lambda: torch.randn(shape).abs() + 0.01


def row(name, inputs=(SHAPE,), *, label=None, **options):
    theirs = getattr(torch, name, None) or getattr(F, name)
    return Layer(label or name, getattr(halfulp, name), theirs, inputs, **options)


def power(label, exponent, x=SHAPE, **options):
    ours, theirs = (partial(it.pow, exponent=exponent) for it in (halfulp, torch))
    return Layer(label, ours, theirs, [x], **options)


CLIFFS = ordinary_data()
INTEGERS = Data(inputs=lambda x, exponent: [(3 * x).round(), exponent.round().abs()])

LAYERS = [
    row("gelu", label="bert_gelu", is_named=True, data=CLIFFS),
    row("silu", [(256, 11008)], label="llama_silu", is_named=True, data=CLIFFS),
    row("tanh", is_named=True),
    row("log", [positive()], is_named=True, data=CLIFFS),
    *(row(name) for name in ("exp", "expm1", "sin", "sigmoid", "erf", "mish", "softplus", "elu")),
    *(row(name, [positive()]) for name in ("log1p", "sqrt", "rsqrt")),
    row("cos", data=CLIFFS),
    row("glu", data=CLIFFS),
    row("silu", [(1, 11008)], label="silu_decoding", backward=False),
    Layer(
        "gelu_tanh",
        partial(halfulp.gelu, approximate="tanh"),
        partial(F.gelu, approximate="tanh"),
        [SHAPE],
    ),
    power("square", 2, data=CLIFFS),
    power("cube", 3, data=CLIFFS),
    power("pow_1.7", 1.7, positive()),
    Layer("pow_of_10000", partial(halfulp.pow, 10000), partial(torch.pow, 10000), [SHAPE]),
    row("pow", [positive((256, 3072)), (256, 3072)], label="pow_arrays", data={"ties": INTEGERS}),
    row("pow", [positive((256, 3072)), (1,)], label="pow_learned_exponent"),
]
