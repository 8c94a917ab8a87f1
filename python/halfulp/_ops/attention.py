"""`scaled_dot_product_attention`."""

from collections.abc import Mapping
from typing import Any

from .._arguments import DTYPES, Array, flag, real
from .._backends import dtypes_of
from .._declaration import Aten, Call, Gradient, Op, Shape, as_tuple
from .._public import Request, differentiable
from .attention_derivatives import curvature, tangent
from .axes import broadcast_shape, widened
from .dropout_key import dropout_key as as_dropout_key

__all__ = ["scaled_dot_product_attention"]

_NAME = "scaled_dot_product_attention"
_INPUTS = ("query", "key", "value", "attn_mask")


def _shape(call: Call) -> list[Shape]:
    query, key, value = call.query.shape, call.key.shape, call.value.shape
    own = 3 if call.enable_gqa else 2
    batch = broadcast_shape(broadcast_shape(query[:-own], key[:-own]), value[:-own])
    return [[*batch, *query[-own:-1], value[-1]]]


def _batch(call: Call, shared: Mapping[str, Any]) -> Any:
    """The mapped axis becomes one more axis of the batch."""
    arrays = call.arrays()
    if "dropout_key" in arrays:
        # A dropout mask follows the positions in one sample, so the samples run one by one.
        return None
    rank = max(arrays[name].ndim for name in _INPUTS[:3])
    changes = {name: it.reshape(widened(it.shape, rank)) for name, it in arrays.items()}
    shapes = call.input_shapes()
    for name, shape in shapes.items():
        changes |= {name: widened(shape, rank), name.replace("shape", "strides"): [0] * rank}
    results = as_tuple(call.run(**changes, order=()))
    if not shapes:
        return results
    pairs = enumerate(zip(results, shapes.values(), strict=True))
    return tuple(it.reshape(shape) if call.wanted >> i & 1 else it for i, (it, shape) in pairs)


# `attn_mask` is an additive mask, and `visible` a bool one, which has no gradient.
ATTENTION = Op(
    f"{_NAME}(Tensor query, Tensor key, Tensor value, Tensor? attn_mask, Tensor? visible, "
    "Tensor? dropout_key, float dropout_p, bool is_causal, bool has_scale, float scale, "
    "bool enable_gqa)",
    shape=_shape,
    gradients=[Gradient(f"{_NAME}_backward", _INPUTS, (*_INPUTS, "visible", "dropout_key"))],
    tangent=tangent,
    curvature=curvature,
    batch=_batch,
    replaces=[
        Aten(_NAME, "attention"),
        Aten("_native_multi_head_attention", "multihead_attention", takes_nested=True),
        Aten("_transformer_encoder_layer_fwd", "encoder_layer", takes_nested=True),
    ],
    is_cpu_only=True,
    is_reproducible_only=True,
    is_exact_in_float32=True,
)


@differentiable
def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    dropout_key: Any = None,
) -> Request:
    """softmax(scale * query @ key.T + attn_mask) @ value, with no rounding inside.

    A hidden key never reaches a result, even if it holds NaN. A query that sees no key gives zeros.

    Args:
        query: An array of shape [..., L, d]. The leading axes of the first three arrays broadcast.
        key: Its shape is [..., S, d].
        value: Its shape is [..., S, e], which gives [..., L, e].
        attn_mask: It broadcasts to [..., L, S]. In a bool mask, False hides a key. A mask of
            float32 or of query's dtype is added to the scores, and -inf hides a key.
        dropout_p: The chance that a weight is dropped. The others are divided by 1 - dropout_p.
        is_causal: Query i sees no key after key i. This may be combined with a mask.
        scale: The default is the float64 1 / sqrt(d).
        enable_gqa: The third axis from the end counts heads, and key's and value's counts need
            only divide query's. Each of their heads then serves a run of adjacent query heads.
        dropout_key: An integer that fixes the dropout mask. By default it is drawn from the
            framework's generator, so `halfulp.grad` needs the one that the result was made with.
    """
    dropout_p = real(_NAME, "dropout_p", dropout_p)
    kind = None if attn_mask is None else dtypes_of(_NAME, "attn_mask", attn_mask)[attn_mask.dtype]
    masks = (None, attn_mask) if kind == DTYPES["bool"] else (attn_mask, None)
    needs_key = dropout_p != 0 or dropout_key is not None
    drawn = as_dropout_key(_NAME, dropout_key, query, "query") if needs_key else None
    parameters = (
        dropout_p,
        flag(_NAME, "is_causal", is_causal),
        scale is not None,
        0.0 if scale is None else real(_NAME, "scale", scale),
        flag(_NAME, "enable_gqa", enable_gqa),
    )
    return ATTENTION, (query, key, value, *masks, drawn), parameters
