"""Data that may slow a product down: ordinary kinds with zeros or ties, and some built to hurt.

Each function takes a row and its normal values, dy first, and gives those of its own kind.
"""

from collections.abc import Callable

import torch

from products.rows import ProductRow

Values = list[torch.Tensor | None]
Data = Callable[[ProductRow, Values], Values]


def _in_x_and_dy(change: Callable[[torch.Tensor, int], torch.Tensor]) -> Data:
    """`change` takes an array and the axis of its channels. A row runs along that axis."""

    def data(row: ProductRow, values: Values) -> Values:
        axis = 1 if row.is_convolution else -1
        return [*(None if it is None else change(it, axis) for it in values[:2]), *values[2:]]

    return data


def _is_largest(x: torch.Tensor, axis: int) -> torch.Tensor:
    return x == x.amax(axis, keepdim=True)


def _outliers(x: torch.Tensor, axis: int) -> torch.Tensor:
    """One channel in a hundred is 10^4 times the rest."""
    scales = torch.where(torch.arange(x.shape[axis]) % 100 == 1, 100, 0.01)
    return (x.movedim(axis, -1) * scales).movedim(-1, axis).contiguous()


def _constant_dy(row: ProductRow, values: Values) -> Values:
    return [torch.ones_like(values[0]), *values[1:]]


def _small_integers(row: ProductRow, values: Values) -> Values:
    return [None if it is None else (2 * it).round() for it in values]


def _any_finite_bits(row: ProductRow, values: Values) -> Values:
    torch.manual_seed(0)
    dtype = getattr(torch, row.dtype)

    def draw(shape: list[int]) -> torch.Tensor:
        in_bytes = [*shape[:-1], shape[-1] * dtype.itemsize]
        return torch.randint(256, in_bytes, dtype=torch.uint8).view(dtype).nan_to_num(0, 0, 0)

    return [None if it is None else draw(list(it.shape)) for it in values]


def _repeat_first_half(x: torch.Tensor, axis: int, sign: int) -> None:
    x, half = x.movedim(axis, 0), x.shape[axis] // 2
    x[half : 2 * half] = sign * x[:half]
    if half and sign < 0:
        x[2 * half :] = 0


def _cancelling(row: ProductRow, values: Values) -> Values:
    """Terms of every size, in which the second half of each sum takes away the first."""
    dy, x, weight, *bias = _any_finite_bits(row, values)
    dy_labels, x_labels, weight_labels, _ = row.labels
    if row.args.get("groups", 1) > 1:
        # The channels may be too few to pair, so the taps cancel, on rows that are constant.
        dy, x = (it if it is None else it[..., :1].expand(it.shape).contiguous() for it in (dy, x))
        _repeat_first_half(weight, -1, -1)
    else:
        _repeat_first_half(x, x_labels.index("k"), 1)
        _repeat_first_half(weight, weight_labels.index("k"), -1)
        if dy is not None:
            _repeat_first_half(dy, dy_labels.index("n"), 1)
            _repeat_first_half(weight, weight_labels.index("n"), -1)
    if dy is not None:
        _repeat_first_half(dy, dy_labels.index("m"), 1)
        _repeat_first_half(x, x_labels.index("m"), -1)
    return [dy, x, weight, *map(torch.zeros_like, bias)]


# Each takes an array and the axis along which its rows run.
ALONG_AXIS: dict[str, Callable[[torch.Tensor, int], torch.Tensor]] = {
    "zeros": lambda x, axis: torch.zeros_like(x),
    "zero_rows": lambda x, axis: x * (x.narrow(axis, 0, 1) > 0),
    "one_hot": lambda x, axis: _is_largest(x, axis).float(),
    "integers": lambda x, axis: (2 * x).round(),
    "relu": lambda x, axis: x.relu(),
    "outliers": _outliers,
    "nan_rows": lambda x, axis: x.masked_fill(_is_largest(x, axis), torch.nan),
}
# These may take 3 times as long as normal values.
ORDINARY: dict[str, Data] = {
    **{name: _in_x_and_dy(change) for name, change in ALONG_AXIS.items()},
    "integers": _small_integers,  # The weights too.
    "ones_dy": _constant_dy,
}
# These may take 50 times as long.
HOSTILE: dict[str, Data] = {"cancelling": _cancelling, "bits": _any_finite_bits}
DATA = ORDINARY | HOSTILE
LIMITS = dict.fromkeys(ORDINARY, 3) | dict.fromkeys(HOSTILE, 50)
