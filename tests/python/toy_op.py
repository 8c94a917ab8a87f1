"""An op with several arrays, an optional one of any dtype, and two results with gradients.

It is declared as docs/architecture.md describes, and nothing else is written for any framework.
"""

import ctypes
import subprocess
from pathlib import Path

import pytest

from halfulp._declaration import OPS, Gradient, Op
from halfulp._public import GRADIENTS, differentiable

ROOT = Path(__file__).parents[2]
KERNELS = ["toy", "toy_backward", "toy_bias_backward"]


def formula(x, weight, bias=None, scale=1.0):
    """The same op in a framework's own arithmetic, which is exact on small whole numbers."""
    return scale * x * weight + (0 if bias is None else bias), x * x


def total(*terms):
    """None stands for zero, here and in `product`."""
    known = [term for term in terms if term is not None]
    return sum(known[1:], known[0]) if known else None


def product(*factors):
    if any(factor is None for factor in factors):
        return None
    return factors[0] * product(*factors[1:]) if len(factors) > 1 else factors[0]


def tangent(call, x=None, weight=None, bias=None):
    def saved(name):  # The bias's gradient kernel saves nothing.
        return call.values.get(name)

    out = total(
        product(x, saved("weight"), call.scale), product(weight, saved("x"), call.scale), bias
    )
    return out, product(x, saved("x"), 2)


def curvature(call, x=None, weight=None):
    return {
        "x": total(product(weight, call.grad_out, call.scale), product(x, call.grad_square, 2)),
        "weight": product(x, call.grad_out, call.scale),
    }


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """The public function. Its gradient without a framework is its attribute `gradient`."""
    path = tmp_path_factory.mktemp("toy") / "toy.so"
    includes = [f"-I{ROOT / folder}" for folder in ("include", "src", "python/bindings")]
    sources = [Path(__file__).with_suffix(".cc"), ROOT / "src/core/layout.cc"]
    subprocess.run(
        ["c++", "-std=c++20", "-shared", "-fPIC", *includes, *sources, "-o", path], check=True
    )
    library = ctypes.CDLL(path)
    op = Op(
        "toy(Tensor x, Tensor weight, Tensor? bias, float scale)",
        results=("out", "square"),
        shape=lambda call: [call.x.shape] * 2,
        mixes_dtypes=True,
        gradients=[
            Gradient(
                "toy_backward", ("x", "weight"), saves=("x", "weight"), given=("out", "square")
            ),
            Gradient("toy_bias_backward", ("bias",)),
        ],
        tangent=tangent,
        curvature=curvature,
        kernels={name: ctypes.cast(library[name], ctypes.c_void_p).value for name in KERNELS},
    )

    @differentiable
    def toy(x, weight, bias=None, scale=1.0):
        return op, (x, weight, bias), (scale,)

    toy.op, toy.gradient = op, GRADIENTS.pop("toy")
    for name in KERNELS:  # Other tests go through all the ops.
        del OPS[name]
    return toy
