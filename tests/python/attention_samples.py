"""Seeded calls of attention: random ones, and ordinary data with many exact zeros and ties."""

import ml_dtypes
import numpy as np

from product_samples import PRODUCT_KINDS, values
from samples import scrambled

OP = "scaled_dot_product_attention"


def _one_hot(x):
    return x == x.max(-1, keepdims=True)


def _with_outliers(x):
    return x * np.where(np.arange(x.shape[-1]) % 7 == 1, 100, 0.01)


def _in_all(change):
    return lambda *arrays: map(change, arrays)


# Each maps normal dy, query, key and value to its own.
ORDINARY = {
    "normal": _in_all(lambda x: x),
    "constant dy": lambda dy, q, k, v: (np.ones_like(dy), q, k, v),
    "constant dy and one-hot values": lambda dy, q, k, v: (np.ones_like(dy), q, k, _one_hot(v)),
    "constant values": lambda dy, q, k, v: (dy, q, k, v[..., :1, :] + 0 * v),
    "zero queries": lambda dy, q, k, v: (dy, 0 * q, k, v),
    "equal keys": lambda dy, q, k, v: (dy, q, k[..., :1, :] + 0 * k, v),
    "equal huge scores": lambda dy, q, k, v: (dy, 0 * q + 30000, 0 * k + 30000, v),
    "equal scores of integers": lambda dy, q, k, v: (dy.round(), 0 * q, k.round(), v.round()),
    "saturated": lambda dy, q, k, v: (dy, 16 * q, 16 * k, v),
    "saturated ReLU": lambda dy, q, k, v: (dy * (dy > 0), 32 * q * (q > 0), 32 * k, v * (v > 0)),
    "zero rows": _in_all(lambda x: x * (x[..., :1] > 0)),
    "one-hot rows": _in_all(_one_hot),
    "integers": _in_all(lambda x: (2 * x).round()),
    "ReLU": _in_all(lambda x: x * (x > 0)),
    "outliers": _in_all(_with_outliers),
    "NaN in every query": lambda dy, q, k, v: (dy, np.where(_one_hot(q), np.nan, q), k, v),
    "NaN in every value": lambda dy, q, k, v: (dy, q, k, np.where(_one_hot(v), np.nan, v)),
    "infinite dy": lambda dy, q, k, v: (np.where(dy > 2, np.inf, dy), q, k, v),
}


def ordinary(rng, kind, shapes, dtype):
    """dy, query, key and value."""
    arrays = ORDINARY[kind](*(rng.standard_normal(shape) for shape in shapes))
    return [np.asarray(it, np.float64).astype(dtype) for it in arrays]


def _broadcast_some(rng, shape, share):
    """A shape that broadcasts to this one."""
    return [1 if rng.random() < share else length for length in shape]


def random_mask(rng, scores_shape, dtype):
    shape = _broadcast_some(rng, scores_shape[:-2], 0.5) + _broadcast_some(
        rng, scores_shape[-2:], 0.2
    )
    shape = shape[rng.integers(len(shape) + 1) :] if rng.random() < 0.3 else shape
    is_seen = rng.random(shape) < rng.choice([0.2, 0.8, 1])
    if len(shape) > 1 and rng.random() < 0.4:  # A sliding window, or padding on either side.
        offsets = np.arange(shape[-1]) - np.arange(shape[-2])[:, None]
        first = rng.integers(-shape[-2], shape[-1])
        is_seen = np.broadcast_to((first <= offsets) & (offsets <= first + shape[-1] // 2), shape)
    kind = rng.choice(["bool", "bool", "-inf", "lowest", "-10000", "normal", "any"])
    if kind == "bool":
        return np.asarray(is_seen)
    dtype = np.dtype(np.float32) if rng.random() < 0.2 else dtype
    hidden = {"lowest": float(ml_dtypes.finfo(dtype).min), "-10000": -10000}.get(kind, -np.inf)
    added = rng.standard_normal(shape) if kind == "normal" else 0
    mask = np.where(is_seen, added, hidden).astype(dtype)
    return values(rng, shape, dtype, rng.choice(PRODUCT_KINDS)) if kind == "any" else mask


def random_call(rng, dtype, queries, keys, widths, hostile_share=0.4):
    """dy, the op's arrays and its options. Each length is drawn from its own choices."""
    queries, keys, key_width, value_width = map(rng.choice, (queries, keys, widths, widths))
    batch = [[], [1], [2], [2, 2], [3], [4], [6]][rng.integers(7)]
    batches = [_broadcast_some(rng, batch, 0.15) for _ in "qkv"]
    options = {"is_causal": bool(rng.random() < 0.35)}
    if batch and rng.random() < 0.4:
        options["enable_gqa"] = True
        divisors = [n for n in range(1, batch[-1] + 1) if batch[-1] % n == 0]
        heads = rng.choice(divisors, 2) if rng.random() < 0.3 else [rng.choice(divisors)] * 2
        for own, count in zip(batches, [batch[-1], *heads], strict=True):
            own[-1] = count
    batch = np.max(batches, 0).tolist()
    if rng.random() < 0.4:
        options["scale"] = float(
            rng.choice([1, 0.3, -0.7, 0, 2.0**-70, 1e30], p=[0.3, 0.3, 0.2, 0.1, 0.05, 0.05])
        )
    if rng.random() < 0.25:
        options["dropout_p"] = float(rng.choice([0.1, 0.5, 0.5, 0.9, 1]))
        options["dropout_key"] = int(rng.integers(-(2**63), 2**63))

    matrices = [
        (queries, value_width),
        (queries, key_width),
        (keys, key_width),
        (keys, value_width),
    ]
    shapes = [(*own, *matrix) for own, matrix in zip([batch, *batches], matrices, strict=True)]
    arrays = ordinary(rng, rng.choice(list(ORDINARY)), shapes, dtype)
    if rng.random() < hostile_share:
        for i in np.flatnonzero(rng.random(4) < 0.5):
            arrays[i] = values(rng, shapes[i], dtype, rng.choice(PRODUCT_KINDS))
    if rng.random() < 0.5:
        arrays.append(random_mask(rng, [*batch, queries, keys], dtype))
    dy, *arrays = (scrambled(rng, it) for it in arrays)
    return dy, arrays, options
