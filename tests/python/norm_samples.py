"""Random calls of the norms, and data that tests their exact zeros and ties."""

import numpy as np

from samples import FLOATS, hurtful, scrambled

NORMS = ["layer_norm", "rms_norm", "group_norm", "instance_norm", "batch_norm", "weight_norm"]
FLOAT32 = np.dtype(np.float32)
_OWN_STATISTICS = {"instance_norm": "use_input_stats", "batch_norm": "training"}


def values(rng, shape, dtype, kind):
    """`kind` is one of `hurtful`'s, or one of those below."""
    normal = rng.standard_normal(shape)
    made = {
        "constant": lambda: np.full(shape, rng.standard_normal()),
        "offset": lambda: normal + 1000,
        "integers": lambda: np.rint(normal),
        "relu": lambda: np.maximum(normal, 0),
        "one_hot": lambda: 1.0 * (normal > 1.5),
        "outliers": lambda: normal * np.where(rng.random(shape) < 0.05, 1e4, 1),
    }
    return np.asarray(made[kind](), dtype) if kind in made else hurtful(rng, shape, dtype, kind)


KINDS = [
    *["normal", "constant", "offset", "integers", "relu", "one_hot", "outliers"],
    *["all_exponents", "ties", "broken_ties", "cancelling", "subnormal", "special"],
]


def call_of(op, x, parameter, *, is_frozen=False, groups=2, **more):
    """The arguments of a call on x, by name. `parameter(name, shape)` makes each further array."""
    if op == "weight_norm":
        axis = more.get("axis", 0)
        shape = [n if i == axis else 1 for i, n in enumerate(x.shape)]
        return {"v": x, "g": parameter("g", shape), "axis": axis}
    if op in ("layer_norm", "rms_norm"):
        shape = more.setdefault("normalized_shape", x.shape[-1:])
    else:
        shape = [x.shape[-1 if (more.get("data_format") or "").endswith("C") else 1]]
    names = ["weight"] if op == "rms_norm" else ["weight", "bias"]
    args = {"x": x, **{name: parameter(name, shape) for name in names}, **more}
    if op in _OWN_STATISTICS:
        args[_OWN_STATISTICS[op]] = not is_frozen
        for name in ("running_mean", "running_var"):
            args[name] = parameter(name, shape) if is_frozen else None
    return args | ({"num_groups": groups} if op == "group_norm" else {})


def plain_call(op, x, rng, dtype=None, **more):
    def parameter(name, shape):
        array = values(rng, shape, dtype or x.dtype, "normal")
        return np.abs(array) if name == "running_var" else array

    return call_of(op, x, parameter, **more)


def random_call(rng, op, dtype, most_elements):
    """A call's arguments, and a dy for it."""
    shape = [int(rng.choice([1, 2, 3, 5, 8, 17, 33, 70, 131])) for _ in range(rng.integers(2, 5))]
    while np.prod(shape) > most_elements:
        axis = rng.integers(len(shape))
        shape[axis] = (shape[axis] + 1) // 2
    more = {"eps": float(rng.choice([1e-5, 1e-5, 1e-12, 1.0, 0.0]))}
    if op == "weight_norm":
        more = {"axis": [None, *range(len(shape))][rng.integers(len(shape) + 1)]}
    elif op in ("layer_norm", "rms_norm"):
        more["normalized_shape"] = shape[rng.integers(len(shape)) :]
    else:
        is_last = len(shape) > 2 and rng.random() < 0.3
        channels = shape[-1 if is_last else 1]
        more["data_format"] = ["NLC", "NHWC"][len(shape) - 3] if is_last else None
        more["groups"] = int(rng.choice([n for n in range(1, channels + 1) if channels % n == 0]))
        more["is_frozen"] = op != "group_norm" and rng.random() < 0.3

    def parameter(name, shape):
        if name in ("weight", "bias") and rng.random() < 0.3:
            return None
        own = [dtype, dtype, dtype, FLOAT32, FLOATS[rng.integers(4)]][rng.integers(5)]
        array = values(rng, shape, own, rng.choice(KINDS) if rng.random() < 0.4 else "normal")
        return scrambled(rng, np.abs(array) if name == "running_var" else array)

    x, dy = (scrambled(rng, values(rng, shape, dtype, rng.choice(KINDS))) for _ in range(2))
    return call_of(op, x, parameter, **more), dy
