"""Ops whose kernels in PyTorch order equal elements by the length of the row, and so by padding.

Here the first of equal elements always comes first.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .registry import formula, mends, store


@formula("sort", widens=False)
def _sort(
    x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> Any:
    return None if stable else tuple(x.sort(dim=dim, descending=descending, stable=True))


@formula("kthvalue", widens=False)
def _kthvalue(x: Tensor, k: int, dim: int, keepdim: bool) -> Any:
    if x.dim() == 0:
        return None
    return tuple(it.select(dim, k - 1) for it in x.sort(dim=dim, stable=True))


@mends("topk")
def _topk(results: Sequence[Tensor], x: Tensor, k: int, dim: int, largest: bool, _: bool) -> bool:
    """Only the elements that are no worse than the last of PyTorch's need sorting."""
    if x.dim() == 0 or results[0].numel() == 0:
        return True
    last = (results[0].amin if largest else results[0].amax)(dim, keepdim=True)
    count = x.shape[dim] - int((x < last if largest else x > last).sum(dim).min())
    places = x.topk(count, dim, largest, sorted=False).indices.sort(dim).values
    values, order = x.gather(dim, places).sort(dim=dim, descending=largest, stable=True)
    return store(results, (values.narrow(dim, 0, k), places.gather(dim, order.narrow(dim, 0, k))))
