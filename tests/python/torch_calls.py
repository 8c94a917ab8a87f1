"""Random calls of PyTorch's own ops, valid and not, on tensors of many layouts."""

import torch
import torch.nn.functional as F


def random_tensor(rng, shape, dtype):
    """Small whole numbers, in any order of axes, and sometimes sliced or broadcast."""
    rank = len(shape)
    order = [
        list(range(rank)),
        [0, *range(2, rank), 1][:rank],
        [int(axis) for axis in rng.permutation(rank)],
    ][rng.integers(3)]
    steps = [int(rng.choice([1, 2, 0], p=[0.9, 0.07, 0.03])) for _ in shape]
    stored = [shape[axis] * steps[axis] or min(shape[axis], 1) for axis in order]
    x = torch.tensor(rng.integers(-4, 5, stored) + 0.0).to(dtype)
    x = x.permute([order.index(axis) for axis in range(rank)])
    return x[tuple(slice(None, None, step or 1) for step in steps)].expand(shape)


def _shape(rng, rank):
    return [int(rng.choice([0, 1, 2, 3, 5, 6], p=[0.02, 0.18, *[0.2] * 4])) for _ in range(rank)]


def _spatial_shape(rng, rank):
    return _shape(rng, rank + rng.choice(4, p=[0.03, 0.3, 0.64, 0.03]))


def _per_axis(rng, rank, usual):
    """Mostly one of the usual values, or one for each axis."""
    values = usual if rng.random() < 0.93 else [-1, 0, 1, 4, 9]
    length = rng.choice([-1, 1, rank, 2 * rank, 0], p=[0.4, 0.1, 0.47, 0.02, 0.01])
    return int(rng.choice(values)) if length < 0 else rng.choice(values, length).tolist()


def _pool(rng):
    rank, kind = int(rng.integers(1, 4)), str(rng.choice(["max", "avg"]))
    args = {"return_indices": True} if kind == "max" and rng.random() < 0.4 else {}
    if rng.random() < 0.35:
        args["output_size"] = _per_axis(rng, rank, [1, 1, 2, 4])
        return getattr(F, f"adaptive_{kind}_pool{rank}d"), [_spatial_shape(rng, rank)], args
    args["kernel_size"] = _per_axis(rng, rank, [1, 2, 2, 3])
    optional = {
        "stride": _per_axis(rng, rank, [1, 2, 3]),
        "padding": _per_axis(rng, rank, [0, 1, 1]),
        "ceil_mode": True,
    }
    if kind == "max":
        optional["dilation"] = _per_axis(rng, rank, [1, 2, 3])
    else:
        optional["count_include_pad"] = False
        if rank > 1:
            optional["divisor_override"] = int(rng.choice([-1, 0, 1, 3, 3, 4]))
    args |= {name: value for name, value in optional.items() if rng.random() < 0.4}
    return getattr(F, f"{kind}_pool{rank}d"), [_spatial_shape(rng, rank)], args


def _pad(rng):
    rank = int(rng.integers(1, 4))
    widths = [0, 1, 1, 2] if rng.random() < 0.6 else [-4, -2, -1, 0, 1, 2, 3, 5]
    args = {
        "pad": rng.choice(widths, 2 * rank - (rng.random() < 0.02)).tolist(),
        "mode": str(rng.choice(["constant", "reflect", "replicate", "circular"] * 9 + ["edge"])),
    }
    if rng.random() < (0.6 if args["mode"] == "constant" else 0.1):
        args["value"] = float(rng.choice([0, -0.0, 1.5, 7e4, 1e39, float("-inf")]))
    return F.pad, [_spatial_shape(rng, rank)], args


def _broadcast_pair(rng):
    shape = _shape(rng, rng.integers(6))
    if rng.random() < 0.5:
        return [shape, shape]
    choices = [[size, 1, 4] for size in shape]
    shapes = [[int(rng.choice(c, p=[0.7, 0.28, 0.02])) for c in choices] for _ in range(2)]
    return [each[rng.integers(2) :] for each in shapes]


def unfold(x, **args):
    return x.unfold(**args)


def masked_select(x, y):
    return torch.masked_select(x, y > 0)


def _other(rng):
    match rng.integers(5):
        case 0:
            return torch.lgamma, [_shape(rng, rng.integers(6))], {}
        case 1:
            args = {"dimension": rng.integers(-2, 2), "size": rng.integers(4)}
            return unfold, [_shape(rng, rng.integers(5))], args | {"step": rng.integers(1, 4)}
        case 2:
            return masked_select, _broadcast_pair(rng), {}
    function = torch.isclose if rng.random() < 0.7 else torch.allclose
    tolerances = [0, 0.5, 2, 8] * 5 + [-1, float("inf")]
    return function, _broadcast_pair(rng), {k: rng.choice(tolerances) for k in ("rtol", "atol")}


def random_call(rng, dtype):
    """A function, its tensors and its other arguments."""
    function, shapes, args = [_pool, _pool, _pad, _other][rng.integers(4)](rng)
    return function, [random_tensor(rng, shape, dtype) for shape in shapes], args


def _mostly(rng, shape):
    """The shape, or now and then one with an axis more or fewer, or with another length."""
    shape, draw = list(shape), rng.random()
    if draw < 0.03:
        return [int(rng.choice([1, 2])), *shape]
    if draw < 0.06:
        return shape[1:]
    if draw < 0.12 and shape:
        shape[rng.integers(len(shape))] = int(rng.choice([1, 4]))
    return shape


def _broadcast_to(rng, shape):
    return [size if rng.random() < 0.7 else 1 for size in shape[rng.integers(len(shape) + 1) :]]


def addmm_(x, a, b, **args):
    return x.clone().addmm_(a, b, **args)


def _matrix_product(rng):
    batch, m, k, n = _shape(rng, 4)
    outer = _shape(rng, rng.integers(4))
    left, right = (
        [[k], [*_broadcast_to(rng, outer), m, k]],
        [[k], [*_broadcast_to(rng, outer), k, n]],
    )
    scales = {name: rng.choice([1, -2, 0.5] * 9 + [1e39]).item() for name in ("beta", "alpha")}
    choices = [
        (torch.matmul, [left[rng.random() < 0.8], right[rng.random() < 0.8]], {}),
        (torch.mm, [[m, k], [k, n]], {}),
        (torch.bmm, [[batch, m, k], [batch, k, n]], {}),
        (torch.mv, [[m, k], [k]], {}),
        (torch.dot, [[k], [k]], {}),
        (
            torch.tensordot,
            [[*outer, m, k], [k, m, n][: rng.integers(2, 4)]],
            {"dims": [[-1, -2], [0, 1]]},
        ),
        (torch.linalg.vecdot, _broadcast_pair(rng), {"dim": int(rng.integers(-2, 2))}),
        (F.linear, [[*outer, k], [n, k], _broadcast_to(rng, [n])][: rng.integers(2, 4)], {}),
        (torch.addmm, [_broadcast_to(rng, [m, n]), [m, k], [k, n]], scales),
        (addmm_, [[m, n], [m, k], [k, n]], scales),
        (torch.addmv, [_broadcast_to(rng, [m]), [m, k], [k]], scales),
        (torch.baddbmm, [_broadcast_to(rng, [batch, m, n]), [batch, m, k], [batch, k, n]], scales),
        (torch.addbmm, [_broadcast_to(rng, [m, n]), [batch, m, k], [batch, k, n]], scales),
    ]
    return choices[rng.integers(len(choices))]


def _convolution(rng):
    rank, groups, inputs, outputs = rng.integers(1, [4, 3, 4, 4]).tolist()
    is_transposed = rng.random() < 0.4
    x = [*_shape(rng, int(rng.random() < 0.8)), groups * inputs, *_shape(rng, rank)]
    channels = [groups * inputs, outputs] if is_transposed else [groups * outputs, inputs]
    shapes = [x, [*channels, *rng.integers(1, 4, rank).tolist()], [groups * outputs]]
    optional = {
        "stride": _per_axis(rng, rank, [1, 2, 3]),
        "padding": _per_axis(rng, rank, [0, 1, 2]),
        "dilation": _per_axis(rng, rank, [1, 2]),
    }
    if is_transposed:
        optional["output_padding"] = _per_axis(rng, rank, [0, 0, 1])
    elif rng.random() < 0.3:
        optional["padding"] = str(rng.choice(["same", "same", "valid", "SAME"]))
    args = {name: value for name, value in optional.items() if rng.random() < 0.5}
    function = getattr(F, f"conv_transpose{rank}d" if is_transposed else f"conv{rank}d")
    return function, shapes[: rng.integers(2, 4)], args | {"groups": groups}


def random_product(rng, dtype):
    """Like `random_call`. Some of the tensors need a gradient."""
    function, shapes, args = (_matrix_product if rng.random() < 0.6 else _convolution)(rng)
    tensors = [random_tensor(rng, _mostly(rng, shape), dtype) for shape in shapes]
    return function, [x.requires_grad_(rng.random() < 0.5) for x in tensors], args
