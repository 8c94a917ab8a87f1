"""Everything in PyTorch follows from an op's declaration, whatever its arrays and results."""

import itertools

import numpy as np
import pytest
import torch

from halfulp._backends.torch import bridge
from toy_op import formula, toy  # noqa: F401


@pytest.fixture
def function(toy):  # noqa: F811
    bridge.declare(toy.op)
    return toy


def vectors(count, shape=(3,)):
    rng = np.random.default_rng(count)
    return [torch.from_numpy(rng.integers(-5, 6, shape) + 0.0) for _ in range(count)]


def loss(function, results=(0, 1)):
    return lambda *arrays: sum(function(*arrays, scale=3.0)[i].square().sum() for i in results)


def assert_equal(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.parametrize("count", [2, 3], ids=["without bias", "with bias"])
def test_numpy(toy, count):  # noqa: F811
    tensors, dys = [x.requires_grad_() for x in vectors(count)], vectors(2, (3,))
    arrays = [x.detach().numpy() for x in tensors]
    expected = formula(*tensors, scale=3.0)
    assert_equal([torch.from_numpy(y) for y in toy(*arrays, scale=3.0)], list(expected))
    gradients = toy.gradient(tuple(dy.numpy() for dy in dys), *arrays, scale=3.0)
    assert [dx is None for dx in gradients] == [False, False, count == 2]
    got = [torch.from_numpy(dx) for dx in gradients[:count]]
    assert_equal(got, list(torch.autograd.grad(expected, tensors, dys)))


@pytest.mark.parametrize("results", [(0,), (1,), (0, 1)], ids=str)
@pytest.mark.parametrize("count", [2, 3], ids=["without bias", "with bias"])
def test_each_input_that_needs_a_gradient_gets_it(function, count, results):
    for needs in itertools.product([False, True], repeat=count):
        if not (needs[0] or (0 in results and any(needs))):
            continue
        arrays = [x.requires_grad_(need) for x, need in zip(vectors(count), needs, strict=True)]
        leaves = [x for x in arrays if x.requires_grad]
        got, expected = (
            torch.autograd.grad(loss(f, results)(*arrays), leaves, materialize_grads=True)
            for f in (function, formula)
        )
        assert_equal(got, expected)


@pytest.mark.parametrize("inner", [torch.func.jacfwd, torch.func.jacrev])
@pytest.mark.parametrize("outer", [torch.func.jacfwd, torch.func.jacrev])
def test_second_derivatives_under_vmap(function, outer, inner):
    every = (0, 1, 2)
    got, expected = (outer(inner(loss(f), every), every)(*vectors(3)) for f in (function, formula))
    assert_equal(got, expected)


@pytest.mark.parametrize("count", [2, 3], ids=["without bias", "with bias"])
def test_compilation(function, count):
    arrays = [x.requires_grad_(i > 0) for i, x in enumerate(vectors(count))]
    compiled = torch.compile(loss(function), backend="aot_eager", fullgraph=True, dynamic=True)
    got, expected = (torch.autograd.grad(f(*arrays), arrays[1:]) for f in (compiled, loss(formula)))
    assert_equal(got, expected)


def test_each_gradient_has_the_dtype_of_its_own_array(function):
    x, weight, bias, dy = vectors(4)
    bias, dy = bias.float(), dy + 2.0**-30

    def gradient(dy):
        return function.gradient((dy, None), x, weight, bias)

    from_numpy = function.gradient((dy.numpy(), None), x.numpy(), weight.numpy(), bias.numpy())
    mapped = torch.vmap(gradient)(dy[None])
    for got in (gradient(dy), map(torch.from_numpy, from_numpy), [dx[0] for dx in mapped]):
        assert_equal(list(got), [dy * weight, dy * x, dy.float()])
    out, _ = function(x, weight, bias.requires_grad_())
    assert_equal(out.grad_fn(dy, torch.zeros_like(dy))[2], dy.float())  # Autograd would cast it.


def test_a_missing_rule_is_named(function, monkeypatch):
    x, weight = vectors(2)
    monkeypatch.setattr(function.op, "curvature", None)
    with pytest.raises(NotImplementedError, match="toy has no curvature rule"):
        torch.func.hessian(loss(function))(x, weight)
    monkeypatch.setattr(function.op, "tangent", None)
    with pytest.raises(NotImplementedError, match="toy has no tangent rule"):
        torch.func.jvp(function, (x, weight), (x, weight))
