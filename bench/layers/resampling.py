"""`interpolate` and `dropout`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import halfulp
from layers.layer import Data, Layer, ordinary_data


def _resize(
    name: str,
    shape: list[int],
    mode: str,
    *,
    is_named: bool = False,
    channels_last: bool = False,
    data: Mapping[str, Data] | None = None,
    **args: Any,
) -> Layer:
    ours, theirs = (partial(it, mode=mode, **args) for it in (halfulp.interpolate, F.interpolate))
    return Layer(
        name, ours, theirs, [shape], is_named, channels_last=channels_last, data=data or {}
    )


def _probabilities(x: torch.Tensor) -> torch.Tensor:
    """Neighbours then differ by many binades, and the small ones break the large ones' ties."""
    return (10 * x).softmax(1)


_DATA = ordinary_data() | {"probabilities": Data(x=_probabilities)}
_FEATURES = [2, 64, 64, 64]

LAYERS = [
    _resize("decoder_bilinear", _FEATURES, "bilinear", scale_factor=2, is_named=True, data=_DATA),
    _resize("decoder_bilinear_last", _FEATURES, "bilinear", scale_factor=2, channels_last=True),
    _resize("unet_nearest", _FEATURES, "nearest", scale_factor=2),
    _resize("unet_nearest_last", _FEATURES, "nearest", scale_factor=2, channels_last=True),
    _resize(
        "unet_corners_last", _FEATURES, "bilinear", size=128, align_corners=True, channels_last=True
    ),
    _resize("segformer_head_last", [1, 256, 16, 16], "bilinear", size=128, channels_last=True),
    _resize(
        "deeplab_decoder_last",
        [1, 256, 33, 33],
        "bilinear",
        size=65,
        align_corners=True,
        channels_last=True,
    ),
    _resize("fpn_odd_last", [1, 256, 25, 38], "bilinear", size=(50, 75), channels_last=True),
    _resize("deeplab_logits", [1, 21, 65, 65], "bilinear", size=257, align_corners=True),
    _resize("unet_corners", _FEATURES, "bilinear", scale_factor=2, align_corners=True, data=_DATA),
    _resize("pyramid_pooling", [2, 256, 3, 3], "bilinear", size=60),
    _resize("photo_to_224", [4, 3, 480, 640], "bilinear", size=224),
    _resize("photo_to_224_last", [4, 3, 480, 640], "bilinear", size=224, channels_last=True),
    _resize("multiscale_decimal", [4, 3, 400, 400], "bilinear", scale_factor=0.8, data=_DATA),
    _resize("vit_positions", [1, 768, 14, 14], "bicubic", size=37, channels_last=True),
    _resize("super_resolution", [1, 3, 128, 128], "bicubic", scale_factor=4),
    _resize("vocoder_linear", [4, 80, 800], "linear", scale_factor=5),
    # Even in float64, PyTorch floors a position as a float32. On so long an axis that picks some
    # wrong samples.
    replace(_resize("one_waveform", [1, 1, 441_000], "linear", size=160_000), is_comparable=False),
    _resize("volume_trilinear", [1, 16, 24, 24, 24], "trilinear", scale_factor=2),
    *(
        Layer(
            name,
            partial(halfulp.dropout, p=0.2),
            partial(F.dropout, p=0.2),
            [shape],
            channels_last=channels_last,
            is_comparable=False,
        )
        for name, shape, channels_last in [
            ("dropout_tokens", [2048, 768], False),
            ("dropout_last", [4, 64, 56, 56], True),
        ]
    ),
]
