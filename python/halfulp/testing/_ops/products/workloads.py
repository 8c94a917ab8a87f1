"""The products in the benchmark: layers of well-known networks."""

from typing import Any

from ..base import Workload


def _layer(name: str, *shapes: list[int], **args: Any) -> Workload:
    return {"name": name, "shapes": shapes, "args": args, "directions": ("forward", "both")}


def _decoding(name: str, *shapes: list[int]) -> Workload:
    return _layer(name, *shapes) | {"directions": ("forward",)}


def _last(name: str, *shapes: list[int], **args: Any) -> Workload:
    return _layer(name, *shapes, **args) | {"layout": "last"}


WORKLOADS = {
    "linear": [
        _decoding("llama_decode_mlp", [1, 4096], [11008, 4096]),
        _decoding("smollm_decode_head", [1, 576], [49152, 576]),
        _decoding("smollm_decode_batch8", [8, 576], [1536, 576]),
        _layer("smollm_prefill_mlp", [128, 576], [1536, 576]),
        _layer("bert_mlp", [2, 128, 768], [3072, 768], [3072]),
        _layer("minilm_qkv", [8, 64, 384], [384, 384], [384]),
    ],
    "matmul": [
        _decoding("gpt2_decode_mlp", [1, 768], [768, 3072]),
        _layer("bert_scores", [12, 128, 64], [12, 64, 128]),
    ],
    "conv1d": [_layer("whisper_conv", [1, 80, 3000], [384, 80, 3], [384], padding=1)],
    "conv2d": [
        _layer("resnet_stem", [1, 3, 224, 224], [64, 3, 7, 7], stride=2, padding=3),
        _layer("resnet_3x3", [2, 128, 28, 28], [128, 128, 3, 3], padding=1),
        _last("resnet_3x3_last", [2, 64, 56, 56], [64, 64, 3, 3], padding=1),
        _last("resnet_1x1_last", [2, 256, 14, 14], [1024, 256, 1, 1]),
        _last("mobilenet_depthwise", [2, 144, 56, 56], [144, 1, 3, 3], padding=1, groups=144),
        _layer("vit_patches", [1, 3, 224, 224], [768, 3, 16, 16], [768], stride=16),
    ],
    "conv_transpose2d": [_layer("unet_up", [1, 128, 32, 32], [128, 64, 2, 2], stride=2)],
}
