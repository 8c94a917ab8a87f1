"""Seeded random calls of each family: the op's name, x's shape, and the other arguments."""

from samples import random_shape

FORMATS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}
PAD_MODES = ["constant", "reflect", "symmetric", "replicate", "circular"]


def _each(rng, rank, choices):
    return [int(rng.choice(choices)) for _ in range(rank)]


def random_pool(rng, kind, most_elements):
    """The windows may miss the data, which the oracle then refuses."""
    rank = int(rng.integers(1, 4))
    shape = random_shape(rng, rank + 2, most_elements)
    last = bool(rng.integers(2))
    spatial = shape[1:-1] if last else shape[2:]
    args = {"data_format": FORMATS[rank][last]}
    if rng.random() < 0.15:
        shape = shape[1:]
    if rng.random() < 0.25:
        args["output_size"] = [int(rng.integers(1, rng.choice([4, n + 4]))) for n in spatial]
        return f"adaptive_{kind}_pool{rank}d", shape, args
    sizes = [1, 2, 3] if rng.random() < 0.5 else [2, 3, 4, 5, 7, 9, 12, 31]
    kernel = [min(k, n + 2) for k, n in zip(_each(rng, rank, sizes), spatial, strict=True)]
    args |= {
        "kernel_size": kernel,
        "stride": _each(rng, rank, [1, 1, 1, 2, 2, 3, 5]) if rng.random() < 0.85 else None,
        "padding": [int(rng.integers(k)) for k in kernel for _ in "lr"],
        "dilation": _each(rng, rank, [1, 2, 3, 6]) if rng.random() < 0.2 else 1,
        "ceil_mode": bool(rng.integers(2)),
    }
    if rng.random() < 0.2:
        args["padding"] = str(rng.choice(["SAME", "VALID"]))
    if kind == "avg":
        args["exclusive"] = bool(rng.integers(2))
        if rng.random() < 0.15:
            args["divisor_override"] = int(rng.choice([1, 3, 64, 2**31 - 1]))
    return f"{kind}_pool{rank}d", shape, args


def random_pad(rng, most_elements):
    shape = random_shape(rng, int(rng.integers(1, 6)), most_elements)
    args = {"mode": str(rng.choice(PAD_MODES))}
    axes = list(shape)
    if 3 <= len(shape) <= 5 and rng.random() < 0.3:
        args["data_format"] = FORMATS[len(shape) - 2][1]
        axes = axes[1:-1]
    widths = []
    for length in axes[::-1][: rng.integers(1, 4)]:
        reach = 3 if rng.random() < 0.8 else min(2 * length + 3, 80)
        before = int(rng.integers(-min(reach, length), reach + 1))
        widths += [before, int(rng.integers(max(-length - before, -reach), reach + 1))]
    if args["mode"] == "constant":
        args["value"] = float(rng.choice([0, 1]))
    return "pad", shape, args | {"pad": widths}


def random_frame(rng, most_elements):
    shape = list(random_shape(rng, int(rng.integers(1, 4)), most_elements // 8))
    axis = int(rng.integers(-len(shape), len(shape)))
    shape[axis] = shape[axis] * int(rng.choice([1, 8])) + int(rng.integers(3))
    length = int(rng.integers(1, min(shape[axis], 150) + 1))
    hop = int(rng.integers(length // 12 + 1, rng.choice([length // 3 + 2, 2 * length + 1])))
    return "frame", tuple(shape), {"frame_length": length, "hop_length": hop, "axis": axis}


def random_conv(rng, most_terms):
    """Gives the shapes of all the arrays in place of x's. The call is always valid."""
    rank, is_transposed = int(rng.integers(1, 4)), rng.random() < 0.4
    groups, batch, inputs, outputs, *lengths = random_shape(rng, rank + 4, most_terms // 3**rank)
    if rng.random() < 0.3:
        groups, inputs, outputs = groups * inputs, 1, min(outputs, int(rng.choice([1, 1, 2])))
    elif rng.random() < 0.6:
        groups, inputs = 1, groups * inputs
    kernel, stride = _each(rng, rank, [1, 2, 3, 3, 4, 5]), _each(rng, rank, [1, 1, 1, 2, 2, 3])
    dilation = _each(rng, rank, [1, 2, 3] if rng.random() < 0.3 else [1])
    args = {"stride": stride, "dilation": dilation, "groups": groups, "padding": []}
    for length, k, s, d in zip(lengths, kernel, stride, dilation, strict=True):
        reach = d * (k - 1)
        before, after = rng.integers(reach + 2, size=2).tolist()
        if is_transposed:
            room = (length - 1) * s + reach
            args["padding"] += [min(before, room), min(after, max(room - before, 0))]
            args.setdefault("output_padding", []).append(int(rng.integers(max(s, d))))
        else:
            args["padding"] += [before, max(after, reach + 1 - length - before)]
    if not is_transposed and rng.random() < 0.15:
        args["padding"] = "SAME"
    last = bool(rng.integers(2))
    x = [batch, *lengths, groups * inputs] if last else [batch, groups * inputs, *lengths]
    weight = [groups * inputs, outputs] if is_transposed else [groups * outputs, inputs]
    shapes = [x[1:] if rng.random() < 0.1 else x, weight + kernel, [groups * outputs]]
    op = f"conv{'_transpose' * is_transposed}{rank}d"
    return op, shapes[: rng.integers(2, 4)], args | {"data_format": FORMATS[rank][last]}
