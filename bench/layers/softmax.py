"""Softmax and the losses."""

from functools import partial

import torch
import torch.nn.functional as F

import halfulp
from layers.layer import Data, Layer, indices, ordinary_data


def _causal(x: torch.Tensor, value: float | None = None) -> torch.Tensor:
    value = torch.finfo(x.dtype).min if value is None else value
    return x.masked_fill(torch.ones(x.shape[-2:], dtype=torch.bool).triu(1), value)


def _scores_data(axis: int = -1) -> dict[str, Data]:
    return ordinary_data(axis) | {
        "saturated": Data(x=lambda x: x * 100),
        "offset": Data(x=lambda x: x + 1000),
        "causal": Data(x=partial(_causal, value=-torch.inf)),
        "causal_lowest": Data(x=_causal),
        "zeros_ones_dy": Data(x=torch.zeros_like, dy=torch.ones_like),
        "integers_both": Data(x=lambda x: (2 * x).round(), dy=lambda dy: (2 * dy).round()),
    }


def _scores(name: str, op: str, shape: list[int], axis: int = -1, **options: object) -> Layer:
    ours, theirs = partial(getattr(halfulp, op), axis=axis), partial(getattr(torch, op), dim=axis)
    return Layer(name, ours, theirs, [shape], **options)


def _loss(
    name: str, op: str, inputs: list[object], args: dict | None = None, **options: object
) -> Layer:
    ours, theirs = (partial(getattr(it, op), **args or {}) for it in (halfulp, F))
    return Layer(name, ours, theirs, inputs, **options)


def _half_ignored(classes: int, rows: int) -> torch.Tensor:
    return torch.randint(classes, [rows]).masked_fill(torch.rand(rows) < 0.5, -100)


LAYERS = [
    _scores("softmax_scores", "softmax", [12, 512, 512], is_named=True, data=_scores_data()),
    _scores(
        "log_softmax_vocabulary", "log_softmax", [64, 49152], is_named=True, data=_scores_data()
    ),
    _loss(
        "gpt2_loss",
        "cross_entropy",
        [[64, 50257], indices(50257, 64)],
        is_named=True,
        data=_scores_data(),
    ),
    _scores("softmax_pairs", "softmax", [200000, 2]),
    _scores("softmax_experts", "softmax", [65536, 8], data=_scores_data()),
    _scores("softmax_windows", "softmax", [16384, 49]),
    _scores("softmax_bert", "softmax", [48, 128, 128]),
    _scores("softmax_one_row", "softmax", [1, 1 << 20]),
    _scores("softmax_first_axis", "softmax", [1024, 1024], 0),
    _scores("softmax_channels", "softmax", [2, 21, 128, 128], 1),
    _scores("softmax_channels_last", "softmax", [2, 21, 128, 128], 1, channels_last=True),
    _scores("log_softmax_digits", "log_softmax", [65536, 10], data=_scores_data()),
    _scores("log_softmax_imagenet", "log_softmax", [1024, 1000]),
    _loss("loss_ignoring", "cross_entropy", [[64, 32000], partial(_half_ignored, 32000, 64)]),
    _loss(
        "loss_smoothed",
        "cross_entropy",
        [[1024, 1000], indices(1000, 1024)],
        {"label_smoothing": 0.1},
    ),
    _loss(
        "loss_soft",
        "cross_entropy",
        [[1024, 1000], lambda: torch.randn(1024, 1000).softmax(1)],
        constants=[1],
    ),
    _loss(
        "loss_pixels",
        "cross_entropy",
        [[2, 21, 128, 128], indices(21, 2, 128, 128), lambda: torch.rand(21) + 0.5],
        constants=[2],
    ),
    _loss(
        "loss_each_row",
        "cross_entropy",
        [[65536, 10], indices(10, 65536)],
        {"reduction": "none"},
        data=_scores_data(),
    ),
    _loss("nll_vocabulary", "nll_loss", [[64, 50257], indices(50257, 64)]),
    _loss("nll_pixels", "nll_loss", [[2, 21, 128, 128], indices(21, 2, 128, 128)]),
    _loss("mse_latents", "mse_loss", [[48, 4, 64, 64]] * 2, constants=[1], data=ordinary_data()),
    _loss("mse_each", "mse_loss", [[1024, 1024]] * 2, {"reduction": "none"}, constants=[1]),
]
