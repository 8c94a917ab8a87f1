"""Attention: the rows of named networks, and then other shapes and masks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import halfulp
from layers.layer import Data, Layer
from products.data import ALONG_AXIS


def _in_all(change: Callable[..., torch.Tensor]) -> Data:
    along_rows = partial(change, axis=-1)
    return Data(inputs=lambda *arrays: [along_rows(it) for it in arrays], dy=along_rows)


def _first_row(x: torch.Tensor) -> torch.Tensor:
    return x[..., :1, :].expand(x.shape).contiguous()


_DATA = {
    **{name: _in_all(change) for name, change in ALONG_AXIS.items()},
    "ones_dy": Data(dy=torch.ones_like),
    "sum_dy": Data(dy=lambda dy: dy.new_ones(()).expand(dy.shape)),
    "zero_queries": Data(x=torch.zeros_like),
    "equal_scores_of_integers": Data(
        inputs=lambda q, k, v: [0 * q, k.round(), v.round()], dy=torch.round
    ),
    "equal_keys": Data(inputs=lambda q, k, v: [q, _first_row(k), v]),
    "equal_values": Data(inputs=lambda q, k, v: [q, k, _first_row(v)]),
    "saturated": Data(inputs=lambda q, k, v: [16 * q, 16 * k, v]),
    "nan_values": Data(inputs=lambda q, k, v: [q, k, ALONG_AXIS["nan_rows"](v, -1)]),
}


def _layer(
    name: str,
    query: Sequence[int],
    key: Sequence[int] | None = None,
    mask: Any = None,
    options: dict[str, Any] | None = None,
    **fields: Any,
) -> Layer:
    return Layer(
        name,
        partial(halfulp.scaled_dot_product_attention, **options or {}),
        partial(F.scaled_dot_product_attention, **options or {}),
        [query, key or query, key or query, *([] if mask is None else [mask])],
        goal="decoding" if query[-2] == 1 else "attention",
        **fields,
    )


def _padding() -> torch.Tensor:
    return torch.arange(128) < torch.tensor([128, 100, 70, 40]).view(4, 1, 1, 1)


def _lowest_above_diagonal() -> torch.Tensor:
    return torch.full((512, 512), torch.finfo(torch.float16).min).triu(1)


_BERT, _GPT2 = (4, 12, 128, 64), (1, 12, 512, 64)
_CAUSAL, _GROUPED = {"is_causal": True}, {"enable_gqa": True}
_FORWARD: dict[str, Any] = {"backward": False}

LAYERS = [
    _layer("bert_attention", _BERT, is_named=True, data=_DATA),
    _layer("gpt2_causal", _GPT2, options=_CAUSAL, is_named=True, data=_DATA),
    _layer(
        "llama_decode_grouped",
        (1, 32, 1, 128),
        (1, 8, 2048, 128),
        options=_GROUPED,
        is_named=True,
        **_FORWARD,
    ),
    _layer("whisper_encoder", (1, 6, 1500, 64), is_named=True, **_FORWARD),
    _layer("decode", (1, 12, 1, 64), (1, 12, 1024, 64), **_FORWARD),
    _layer("decode_short", (1, 9, 1, 64), (1, 3, 40, 64), options=_GROUPED, **_FORWARD),
    _layer("decode_one_key_head", (1, 8, 1, 256), (1, 1, 4096, 256), options=_GROUPED, **_FORWARD),
    _layer(
        "grouped_causal",
        (1, 8, 256, 128),
        (1, 2, 256, 128),
        options=_CAUSAL | _GROUPED,
        data={name: _DATA[name] for name in ("one_hot", "integers", "equal_scores_of_integers")},
    ),
    _layer("one_long_head", (1, 1, 4096, 64), options=_CAUSAL),
    _layer("windows", (64, 3, 49, 32), mask=(1, 3, 49, 49)),
    _layer("cross_attention", (1, 8, 1024, 40), (1, 8, 77, 40)),
    _layer("padding_mask", _BERT, mask=_padding),
    _layer("bool_causal_mask", _GPT2, mask=lambda: torch.ones(512, 512, dtype=torch.bool).tril()),
    _layer("lowest_causal_mask", _GPT2, mask=_lowest_above_diagonal, constants=[3]),
    _layer("attention_dropout", _BERT, options={"dropout_p": 0.1}, is_comparable=False),
]
