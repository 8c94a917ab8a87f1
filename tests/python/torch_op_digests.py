"""A program that runs ops with `reproducible=True`, and prints a digest of each one's results.

It prints "warns" in place of that if an op gave a `NotReproducibleWarning`. With `--op-info`, it
runs PyTorch's samples of all its ops. With `--off`, it leaves the drop-in off.
"""

import hashlib
import itertools
import json
import math
import sys
import warnings
from collections import defaultdict

import numpy as np
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

import halfulp.torch

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
SHORT = (5, 173)
SPECIAL = [0.0, -0.0, 1, -1, 0.5, 2.5, 3, -3, 6, 1e-7, 1e-40, 3e38, math.inf, -math.inf, math.nan]


def hurtful(shape, seed, dtype):
    """Ties, zeros and the points where formulas bend lie in vectors and in their tails alike."""
    rng = np.random.default_rng(seed)
    values = np.ldexp(rng.integers(-(2**52), 2**52, shape), rng.integers(-54, -47, shape))
    special = rng.choice(SPECIAL if seed < 3 else SPECIAL[:9], shape)
    return torch.from_numpy(np.where(rng.random(shape) < 0.4, special, values)).to(dtype)


def _gradient(function):
    def gradient(x, y):
        leaves = [x.detach().requires_grad_(), y.detach().requires_grad_()]
        result = function(*leaves)
        dy = hurtful(result.shape, 9, result.dtype)
        return result, torch.autograd.grad(result, leaves, dy, materialize_grads=True)

    return gradient


def _named(module, names, arrays):
    return {it: lambda *xs, it=it: getattr(module, it)(*xs[:arrays]) for it in names.split()}


def _unscaled(x, y):
    grads, found = [x.clone()], torch.zeros(1)
    torch._amp_foreach_non_finite_check_and_unscale_(grads, found, torch.tensor([0.37]))
    scale, good_steps = torch.tensor([0.37]), torch.zeros(1, dtype=torch.int32)
    return grads, torch._amp_update_scale_(scale, good_steps, found, 1.7, 0.3, 1)


_DIFFERENTIABLE = {
    **_named(torch, "abs ceil floor frac neg reciprocal relu round sign sgn trunc nan_to_num", 1),
    **_named(torch, "deg2rad log2 exp2 tan sinh cosh atanh sinc logit", 1),
    **_named(F, "hardshrink hardsigmoid hardswish hardtanh leaky_relu relu6 softshrink", 1),
    **_named(F, "logsigmoid celu softsign", 1),
    "copysign": lambda x, y: x.copysign(y.nan_to_num()),
    **_named(torch, "add sub mul div maximum minimum fmax fmin xlogy logaddexp", 2),
    **_named(F, "l1_loss smooth_l1_loss huber_loss binary_cross_entropy_with_logits", 2),
    "times number": lambda x, y: x * 0.3,
    "over number": lambda x, y: x / 0.3,
    "number over": lambda x, y: 0.3 / x,
    "clamp": lambda x, y: x.clamp(0, 3) + y.clamp(max=0),
    "clamp min": lambda x, y: x.clamp(min=-0.0),
    "clamp max": lambda x, y: x.clamp(max=0),
    "clamp by arrays": lambda x, y: x.clamp(y, y.flip(0)),
    "threshold": lambda x, y: F.threshold(x, 0.5, 0.3),
    "prelu": lambda x, y: F.prelu(x, y[0]),
    "amax": lambda x, y: x.clamp(max=0).amax(1),
    "max along": lambda x, y: x.max(1).values,
    "cumprod": lambda x, y: x.cumprod(1),
    "prod": lambda x, y: x.prod(0),
}
CALLS = {
    **{name: _gradient(function) for name, function in _DIFFERENTIABLE.items()},
    **_named(torch, "remainder fmod floor_divide heaviside nextafter", 2),
    **_named(torch, "frexp sort argmax argmin aminmax median nanmedian min unique", 1),
    "remainder of number": lambda x, y: x % 0.3,
    "divide and cut": lambda x, y: [x.div(y, rounding_mode=it) for it in ("floor", "trunc")],
    "round decimals": lambda x, y: x.round(decimals=2),
    "casts": lambda x, y: [x.to(it) for it in DTYPES],
    "ties": lambda x, y: [x.topk(9), x.topk(2, 0), x.argsort(1), x.argmax(1), x.kthvalue(9)],
    "running extremes": lambda x, y: [x.cummax(1), x.cummin(0)],
    "unique rows": lambda x, y: [
        x.nan_to_num().unique(dim=0),
        x.unique_consecutive(),
        x.nan_to_num().unique_consecutive(dim=0),
    ],
    "mode": lambda x, y: [x.nan_to_num().mode(), x.min(0)],
    "rotation": lambda x, y: (
        torch.complex(x.float(), y.float()) * torch.polar(y.float(), x.float())
    ),
    "bincount": lambda x, y: torch.bincount(x[0].isfinite() * (y[0] > 0).long(), x[0].nan_to_num()),
    "dropout's gradient": lambda x, y: torch.ops.aten.native_dropout_backward(x, y > 0, 1.3),
    "other forms": lambda x, y: [x.clamp_min(0), x.clamp_max(0), torch._unique(x.nan_to_num())],
    "histc": lambda x, y: x.float().nan_to_num().histc(7, -3, 6),
    "unscale": _unscaled,
    "foreach": lambda x, y: [torch._foreach_mul([x], 0.3), torch._foreach_div([x], [0.3])],
    "uniform": lambda x, y: [torch.rand_like(x), x.clone().uniform_(-0.3, 0.8)],
    "bernoulli": lambda x, y: [x.clone().bernoulli_(0.3), x.sigmoid().nan_to_num().bernoulli()],
    "exponential": lambda x, y: x[:2].clone().exponential_(0.3),
    "multinomial": lambda x, y: [
        x[:2].sigmoid().nan_to_num().multinomial(5, it) for it in (False, True)
    ],
    "integers": lambda x, y: [torch.randperm(99), x.clone().random_(99), torch.arange(99).sin()],
    "windows": lambda x, y: [torch.hann_window(99, dtype=x.dtype), torch.hamming_window(99)],
}


def elementwise_calls(shape, dtypes):
    for dtype in dtypes:
        x, y = (hurtful(shape, seed, dtype) for seed in (0, 1))
        finite = [hurtful(shape, seed, dtype)[:, ::2] for seed in (3, 4)]
        for (name, call), arrays in itertools.product(CALLS.items(), [(x, y), finite]):
            yield f"{name} {dtype}", lambda call=call, arrays=arrays: call(*arrays)


def op_info_calls():
    from torch.testing._internal.common_methods_invocations import op_db

    # PyTorch's samples are random, and its own random numbers depend on the processor.
    for info, dtype in itertools.product(op_db, DTYPES[:2]):
        is_excluded = "empty" in info.name or "jiterator" in info.name  # That needs a GPU.
        if is_excluded or dtype not in info.supported_dtypes("cpu"):
            continue
        needs_gradient = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
        samples = info.sample_inputs("cpu", dtype, needs_gradient)
        with warnings.catch_warnings(record=True, action="always") as caught:
            samples = list(itertools.islice(samples, 40))
        if any(it.category is halfulp.torch.NotReproducibleWarning for it in caught):
            continue
        for sample in samples[:: len(samples) // 8 + 1]:
            yield f"{info.full_name} {dtype}", lambda i=info, s=sample: run_sample(i, s)


def run_sample(info, sample):
    results = tree_leaves(info(sample.input, *sample.args, **sample.kwargs))
    ys = [it for it in results if torch.is_tensor(it) and it.requires_grad]
    xs = tree_leaves([sample.input, sample.args, sample.kwargs])
    xs = [it for it in xs if torch.is_tensor(it) and it.requires_grad]
    if ys and xs and ys[0].layout == torch.strided:
        dy = hurtful(ys[0].shape, 9, ys[0].dtype)
        results += torch.autograd.grad(ys[0], xs, dy, allow_unused=True)
    return results


def bits_of(tensor):
    """Which NaN a result holds is no part of the promise."""
    # Without the copy, NumPy would read the memory of a zero gradient that has none.
    tensor = tensor.detach().to_dense().clone()
    array = tensor.to(torch.complex128 if tensor.is_complex() else torch.float64).numpy(force=True)
    return np.where(array != array, np.nan, array).tobytes()


def digests(calls):
    found, warned = defaultdict(hashlib.sha256), set()
    for name, call in calls:
        torch.manual_seed(0)
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("error", halfulp.torch.NotReproducibleWarning)
            try:
                results = call()
            except halfulp.torch.NotReproducibleWarning:
                warned.add(name)
                continue
            except (
                RuntimeError,
                ValueError,
                TypeError,
            ) as error:  # PyTorch refuses a few of its own samples.
                print(name, str(error)[:100], file=sys.stderr)
                continue
            warnings.simplefilter("ignore")
            for leaf in tree_leaves(results):
                found[name].update(bits_of(leaf) if torch.is_tensor(leaf) else repr(leaf).encode())
    return {name: it.hexdigest()[:16] for name, it in found.items()} | dict.fromkeys(
        warned, "warns"
    )


if __name__ == "__main__":
    if "--off" not in sys.argv:
        halfulp.torch.enable(reproducible=True)
    if "--op-info" in sys.argv:
        calls = op_info_calls()
    else:
        # Threads share only arrays of over 32,768 elements.
        calls = elementwise_calls((67, 611), DTYPES[:3]) if "--long" in sys.argv else ()
        calls = itertools.chain(calls, elementwise_calls(SHORT, DTYPES))
    print(json.dumps(digests(calls)))
