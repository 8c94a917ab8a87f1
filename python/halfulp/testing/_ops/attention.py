"""The entry of `scaled_dot_product_attention`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from .._case import Case
from .._expectation import Expectation, Expected
from .._oracle.attention import (
    scaled_dot_product_attention,
    scaled_dot_product_attention_grad,
    scores_shape,
)
from .._oracle.convert import cast
from .._oracle.formats import Array, Format
from .._values import draw, draw_float64
from .base import Arguments, Call, Function, Op, Setup, Typical, offered
from .products.base import ordinary_like

# These kinds go into the scores, and any other into the values. Frameworks differ on what a hidden
# NaN does, so no kind has one.
_FOR_SCORES = ("ones", "high")
_KINDS = ("ordinary", "ones", "high", "ties", "huge")


class Attention(Op):
    """A setup's shape is query's. Its `extra` has those of key and value, and may have a mask's
    shape and whether that is bool."""

    arrays = gradient_reads = ("query", "key", "value", "attn_mask")
    layouts = ("contiguous", "strided")
    has_float32_bound = False
    torch_name = paddle_name = "nn.functional.scaled_dot_product_attention"

    def __init__(self) -> None:
        super().__init__(
            "scaled_dot_product_attention",
            scaled_dot_product_attention,
            scaled_dot_product_attention_grad,
        )

    def setups(self, fmt: Format, rng: Generator, backward: bool) -> Iterator[Setup]:
        keys = (1, 2, 5, 4)
        yield Setup((1, 2, 3, 4), {}, _KINDS, [keys, keys])
        yield Setup((1, 2, 5, 4), {"is_causal": True}, ["ordinary", "ones"], [keys, keys])
        yield Setup((1, 2, 3, 4), {"scale": 0.3}, ["ordinary"], [keys, keys, (3, 5), False])
        yield Setup((1, 2, 3, 4), {}, ["ordinary"], [keys, (1, 2, 5, 3), (1, 2, 3, 5), True])
        yield Setup((1, 4, 1, 4), {"enable_gqa": True}, ["ordinary"], [keys, keys])
        yield Setup((1, 1, 1, 2), {}, ["long"], [(1, 1, 130, 2)] * 2)

    def inputs(
        self, setup: Setup, kind: str, fmt: Format, rng: Generator, backward: bool
    ) -> Sequence[Array]:
        of_scores = kind if kind in _FOR_SCORES else "ordinary"
        of_values = "ordinary" if backward or kind in _FOR_SCORES else kind
        key, value, *mask = setup.extra
        arrays = [draw(of_scores, shape, fmt, rng) for shape in (setup.shape, key)]
        arrays.append(draw(of_values, value, fmt, rng))
        if mask:
            shape, is_bool = mask
            is_seen = rng.random(shape) < 0.7
            is_seen[..., 0] = True
            added = np.where(is_seen, draw_float64("ordinary", shape, fmt, rng), -np.inf)
            arrays.append(is_seen if is_bool else cast(added, fmt.dtype))
        return arrays

    def expect_gradients(self, grad_out: Array, case: Case) -> Expected:
        gradients = self.call_gradient(self.exact_grad, grad_out, case.inputs, case.args)
        return [None if it is None else Expectation(it) for it in gradients[: len(case.inputs)]]

    def result_like(self, case: Case) -> Array:
        call: Call = self.call(self.bind, case.inputs, case.args)
        shape = scores_shape(call.query, call.key, call.value, call.enable_gqa)
        if call.attn_mask is not None:
            np.broadcast_to(call.attn_mask, shape)
        return np.zeros((*shape[:-1], call.value.shape[-1]), call.query.dtype)

    def in_torch(self, fn: Function, call: Call) -> Function:
        offered(call.dropout_p == 0, "a given dropout mask")
        offered(call.attn_mask is None or not call.is_causal, "a mask together with is_causal")
        options = {"is_causal": call.is_causal, "scale": call.scale, "enable_gqa": call.enable_gqa}
        return lambda *arrays: fn(*arrays, **options)

    def in_paddle(self, fn: Function, call: Call) -> Any:
        arrays = call.query, call.key, call.value
        offered(all(len(it.shape) == 4 for it in arrays), "arrays that do not have 4 axes")
        offered(call.dropout_p == 0, "a given dropout mask")
        offered(call.scale is None and not call.enable_gqa, "a scale or grouped heads")
        offered(call.attn_mask is None, "a mask")
        # Paddle has the sequence before the heads.
        swapped = [it.transpose([0, 2, 1, 3]) for it in arrays]
        return fn(*swapped, is_causal=call.is_causal).transpose([0, 2, 1, 3])

    def typical_calls(self, x: Array) -> list[Typical]:
        normal = ordinary_like(x)
        *heads, queries, width = x.shape
        args = {"query": x, "key": normal(*heads, 3, width), "value": normal(*heads, 3, 2)}
        return [Typical(self.name, args | {"attn_mask": normal(queries, 3)}, for_drop_in=False)]

    def small_calls(self, normal: Callable[..., Array]) -> list[Arguments]:
        arrays = {"query": normal(2, 3, 4), "key": normal(1, 5, 4), "value": normal(1, 5, 2)}
        options = {"dropout_p": 0.25, "dropout_key": 7, "is_causal": True, "scale": 0.3}
        return [arrays | options | {"attn_mask": normal(3, 5), "enable_gqa": True}]
