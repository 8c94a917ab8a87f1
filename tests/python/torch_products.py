"""PyTorch's spellings of products, and their exact values.

The inputs are whole numbers, so PyTorch's own float64 sums of them are exact. They are large enough
that those sums need rounding, so a result that is rounded twice shows.
"""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map

from halfulp.torch import counts, disable

aten = torch.ops.aten

DTYPES = [torch.bfloat16, torch.float16, torch.float32]


@pytest.fixture(autouse=True)
def fresh_state():
    counts(reset=True)
    yield
    disable()


def whole_numbers(shapes, dtype=torch.bfloat16, seed=0):
    rng, most = np.random.default_rng(seed), 10**5 if dtype is torch.float32 else 50
    return [torch.tensor(rng.integers(-most, most, shape) + 0.0).to(dtype) for shape in shapes]


def widened(tensors):
    return [x.detach().double().requires_grad_(x.requires_grad) for x in tensors]


def assert_rounded(got, exact):
    """Sums of half-precision inputs stay below 2^24 here, so `to` rounds them only once."""
    expected = tree_map(lambda y, wide: wide.to(y.dtype), got, exact)
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def with_gradients(function, tensors, dtype):
    """The result, and then the gradient of each tensor that needs one."""
    y = function(*tensors)
    (dy,) = whole_numbers([y.shape], dtype, seed=1)
    leaves = [x for x in tensors if x.requires_grad]
    return [y, *torch.autograd.grad(y, leaves, dy.to(y.dtype))]


def _module(kind, *args, **kwargs):
    layer = kind(*args, **kwargs)
    return lambda x, w, b: torch.func.functional_call(layer, {"weight": w, "bias": b}, (x,))


# For each spelling: the op that it is counted as, the function, and the shapes of its tensors.
SPELLINGS = {
    "operator": ("matmul", lambda a, b: a @ b, [(3, 9), (9, 4)]),
    "broadcast": ("matmul", torch.matmul, [(5, 1, 3, 9), (4, 9, 2)]),
    "vector by batch": ("matmul", torch.linalg.matmul, [(9,), (3, 9, 4)]),
    "batch by vector": ("matmul", torch.Tensor.matmul, [(3, 4, 9), (9,)]),
    "two vectors": ("matmul", torch.matmul, [(9,), (9,)]),
    "mm": ("mm", torch.mm, [(3, 9), (9, 4)]),
    "bmm": ("bmm", torch.bmm, [(2, 3, 9), (2, 9, 4)]),
    "mv": ("mv", torch.mv, [(3, 9), (9,)]),
    "dot": ("dot", torch.dot, [(9,), (9,)]),
    "vdot": ("vdot", torch.vdot, [(9,), (9,)]),
    "vecdot": ("linalg_vecdot", torch.linalg.vecdot, [(5, 1, 9), (4, 9)]),
    "inner": ("tensordot", torch.inner, [(2, 3, 9), (4, 9)]),
    "tensordot": ("tensordot", torch.tensordot, [(3, 4, 5), (4, 5, 2)]),
    "full contraction": ("tensordot", lambda a, b: torch.tensordot(a.T, b), [(9, 8), (8, 9)]),
    "einsum": ("bmm", lambda a, b: torch.einsum("bhqd,bkd->bhqk", a, b), [(2, 3, 4, 9), (2, 5, 9)]),
    "einsum to a number": ("bmm", lambda a, b: torch.einsum("ij,ji", a, b), [(9, 8), (8, 9)]),
    "addmm": ("addmm", lambda *x: torch.addmm(*x, beta=3, alpha=-0.75), [(4,), (3, 9), (9, 4)]),
    "addmv": ("addmv", lambda *x: torch.addmv(*x, beta=0.5, alpha=3), [(), (7, 9), (9,)]),
    "baddbmm": ("baddbmm", torch.baddbmm, [(3, 1), (2, 3, 9), (2, 9, 4)]),
    "addbmm": ("addbmm", lambda *x: torch.addbmm(*x, alpha=3), [(4,), (5, 3, 9), (5, 9, 4)]),
    "linear": ("linear", F.linear, [(2, 3, 9), (4, 9), (4,)]),
    "linear without bias": ("linear", F.linear, [(3, 9), (4, 9)]),
    "linear to a number": ("linear", F.linear, [(2, 3, 9), (9,)]),
    "strided linear": (
        "linear",
        lambda x, *rest: F.linear(x.transpose(0, 1), *rest),
        [(2, 3, 9), (4, 9), (4,)],
    ),
    "Linear": ("linear", _module(torch.nn.Linear, 9, 4), [(9,), (4, 9), (4,)]),
    "conv1d": ("convolution", lambda *x: F.conv1d(*x, 2, 1), [(2, 3, 9), (4, 3, 3), (4,)]),
    "unbatched": ("convolution", F.conv2d, [(3, 5, 6), (4, 3, 3, 2), (4,)]),
    "conv3d": (
        "convolution",
        lambda *x: F.conv3d(*x, padding=(1, 0, 2), dilation=(1, 1, 2), groups=2),
        [(2, 4, 3, 4, 5), (6, 2, 2, 2, 3)],
    ),
    "same": (
        "_convolution_mode",
        _module(torch.nn.Conv2d, 3, 4, (2, 3), padding="same"),
        [(2, 3, 5, 6), (4, 3, 2, 3), (4,)],
    ),
    "valid": (
        "_convolution_mode",
        lambda *x: F.conv1d(*x, stride=2, padding="valid"),
        [(3, 9), (4, 3, 3)],
    ),
    "ConvTranspose2d": (
        "convolution",
        _module(torch.nn.ConvTranspose2d, 4, 6, 3, 2, 1, (1, 0), groups=2),
        [(2, 4, 3, 4), (4, 3, 3, 3), (6,)],
    ),
    "conv_transpose1d": ("convolution", F.conv_transpose1d, [(3, 5), (3, 2, 4), (2,)]),
    "conv_transpose3d": ("convolution", F.conv_transpose3d, [(1, 3, 2, 3, 3), (3, 2, 2, 2, 2)]),
    "traced convolution": (
        "_convolution",
        lambda *x: aten._convolution(*x, [1], [1], [1], False, [0], 1, False, False, True, True),
        [(2, 3, 9), (4, 3, 3), (4,)],
    ),
}

each_spelling = pytest.mark.parametrize(
    ("name", "function", "shapes"), SPELLINGS.values(), ids=SPELLINGS
)
