"""Embeddings and sums over indices."""

import torch
import torch.nn.functional as F

import halfulp

from .layer import Data, Layer, indices, ordinary_data


def _embedding(name, weight, count, distinct, **options):
    return Layer(
        name,
        lambda weight, x: halfulp.embedding(x, weight),
        lambda weight, x: F.embedding(x, weight),
        [weight, indices(distinct, count)],
        grows=[1],
        **options,
    )


def _index_add(name, shape, axis, terms, **options):
    source = (*shape[:axis], terms, *shape[axis + 1 :])
    return Layer(
        name,
        lambda source, x, index: halfulp.index_add(x, axis, index, source),
        lambda source, x, index: torch.index_add(x, axis, index, source),
        [source, shape, indices(shape[axis], terms)],
        **options,
    )


def _scatter_add(name, shape, axis, src, index_shape=None, **options):
    return Layer(
        name,
        lambda src, x, index: halfulp.scatter_add(x, axis, index.expand(src.shape), src),
        lambda src, x, index: torch.scatter_add(x, axis, index.expand(src.shape), src),
        [src, shape, indices(shape[axis], *index_shape or src)],
        **options,
    )


def _cancelling(terms, x, index):
    """Half the terms are huge, and each of those meets its negative."""
    count = len(terms) // 4
    terms, index = terms.clone(), index.clone()
    terms[:count], index[-count:] = torch.finfo(terms.dtype).max / 2, index[:count]
    terms[-count:] = -terms[:count]
    return terms, x, index


_DATA = ordinary_data(0) | {
    "one_index": Data(inputs=lambda *inputs: [*inputs[:-1], torch.zeros_like(inputs[-1])])
}
_OF_SUMS = _DATA | {"cancelling": Data(inputs=_cancelling, limit=50)}

LAYERS = [
    _embedding("gpt2_embedding", (8192, 768), 4096, 500, is_named=True, data=_DATA),
    _index_add("graph_messages", (2708, 128), 0, 20000, is_named=True, data=_OF_SUMS),
    _embedding("embedding_whole_vocabulary", (32000, 512), 2048, 32000),
    _embedding("embedding_one_token", (8192, 768), 1, 8192, backward=False),
    _embedding("embedding_short_rows", (1000, 12), 100_000, 1000),
    _index_add("index_add_rows_of_100", (500, 100), 0, 20000),
    _index_add("index_add_rows_of_3", (5000, 3), 0, 200_000),
    _index_add("index_add_middle_axis", (16, 64, 256), 1, 512),
    _index_add("index_add_last_axis", (256, 500), 1, 4000),
    _index_add("index_add_vector", (10000,), 0, 1_000_000, data=_OF_SUMS),
    _index_add("index_add_few_terms", (50000, 64), 0, 100),
    _scatter_add("scatter_add_rows", (2708, 128), 0, (20000, 128), (20000, 1)),
    _scatter_add("scatter_add_first_axis", (500, 128), 0, (8000, 128)),
    _scatter_add("scatter_add_last_axis", (256, 500), 1, (256, 4000)),
    _scatter_add("scatter_add_one_in_a_row", (2048, 1000), 1, (2048, 1)),
]
