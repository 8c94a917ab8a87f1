"""The drop-in takes every spelling of the reductions, and their higher derivatives are right."""

import math

import pytest
import torch
import torch.nn.functional as F

import halfulp
from exactness import assert_same_bits
from halfulp.testing._oracle.reductions import dispersion_grad
from halfulp.torch import counts, enabled
from torch_support import sample, to_numpy

aten = torch.ops.aten
SHAPE = (3, 4, 5)
INF = math.inf


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


def _norm(ord=2, *args, **kwargs):
    return lambda x: halfulp.vector_norm(x, ord, *args, **kwargs)


# The name that is counted, PyTorch's spelling, and the direct call that it must equal.
SPELLINGS = [
    ("sum", torch.sum, halfulp.sum),
    ("sum", lambda x: x.sum((0, -1), True), lambda x: halfulp.sum(x, (0, 2), True)),
    ("sum", lambda x: x.sum([], dtype=torch.float64), lambda x: halfulp.sum(x, dtype="float64")),
    ("sum", lambda x: x.sum_to_size(4, 1), lambda x: halfulp.sum(x, (0, 2))[:, None]),
    ("mean", torch.mean, halfulp.mean),
    (
        "mean",
        lambda x: x.mean(1, dtype=torch.float32),
        lambda x: halfulp.mean(x, 1, dtype="float32"),
    ),
    ("var", torch.var, halfulp.var),
    ("var", lambda x: x.var(1, False), lambda x: halfulp.var(x, 1, correction=0)),
    ("std", lambda x: x.std(0, correction=1.5), lambda x: halfulp.std(x, 0, correction=1.5)),
    ("var_mean", lambda x: torch.var_mean(x, 1)[0], lambda x: halfulp.var(x, 1)),
    ("std_mean", lambda x: torch.std_mean(x)[1], halfulp.mean),
    ("linalg_vector_norm", torch.norm, _norm()),
    ("linalg_vector_norm", lambda x: x.norm(1, -1, True), _norm(1, -1, True)),
    ("linalg_vector_norm", lambda x: torch.linalg.norm(x, INF, 0), _norm(INF, 0)),
    ("linalg_vector_norm", torch.linalg.matrix_norm, _norm(2, (1, 2))),
    ("linalg_vector_norm", lambda x: torch._foreach_norm([x], 1)[0], _norm(1)),
    ("norm", aten.norm, _norm()),
    ("norm", lambda x: aten.norm(x, None, dtype=torch.float32), _norm(dtype="float32")),
    ("norm", lambda x: aten.norm(x, 1, [0]), _norm(1, 0)),
    ("logsumexp", lambda x: torch.special.logsumexp(x, 1), lambda x: halfulp.logsumexp(x, 1)),
    ("cumsum", lambda x: x.cumsum(-2), lambda x: halfulp.cumsum(x, 1)),
    ("cumsum_", lambda x: x.clone().cumsum_(0), lambda x: halfulp.cumsum(x, 0)),
]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(("name", "spelled", "direct"), SPELLINGS, ids=[it[0] for it in SPELLINGS])
def test_each_spelling_with_its_gradient(name, spelled, direct, dtype):
    x = (sample(SHAPE).to(dtype) / 3).requires_grad_()
    counts(reset=True)
    with enabled(reproducible=dtype is torch.float32):
        y = spelled(x)
        with torch.inference_mode():
            inferred = spelled(x.detach())
    assert counts() == ({name: 2}, {})
    expected = direct(x)
    dy = sample(y.shape, 1).to(y.dtype) / 3
    assert_same([y, inferred], [expected, expected])
    assert_same(torch.autograd.grad(y, x, dy), torch.autograd.grad(expected, x, dy))


OUT_FORMS = [
    (aten.sum.out, ()),
    (aten.sum.IntList_out, ([1],)),
    (aten.mean.dtype_out, ()),
    (aten.mean.out, ([1],)),
    (torch.var, (1,)),
    (torch.std, (1,)),
    (torch.linalg.vector_norm, (1, 1)),
    (aten.norm.out, (2, [1])),
    (torch.logsumexp, (1,)),
    (torch.cumsum, (1,)),
]


@pytest.mark.parametrize(("op", "args"), OUT_FORMS)
def test_out(op, args):
    x = sample(SHAPE)
    out = x.new_empty(0)
    with enabled():
        expected = getattr(op, "overloadpacket", op)(x, *args)
        counts(reset=True)
        assert op(x, *args, out=out) is out
    assert (sum(counts().taken.values()), counts().passed_on) == (1, {})
    assert_same(out, expected)


@pytest.mark.parametrize("function", [torch.var_mean, torch.std_mean])
def test_a_dispersion_and_its_mean_have_one_gradient(function):
    x, dys = sample((50, 4)).requires_grad_(), (sample((50,), 1), sample((50,), 2))
    with enabled():
        (dx,) = torch.autograd.grad(function(x, 1), x, dys)
    arrays = map(to_numpy, (*dys, x))
    assert_same_bits(
        to_numpy(dx), dispersion_grad(function is torch.std_mean, *arrays, 1, 1, False)
    )


def test_partial_sums_of_a_strided_tensor_do_not_overflow():
    x = torch.tensor([30000.0, -30000.0]).half().view(2, 1, 1).repeat(1, 3, 4)
    with enabled():
        assert x[:, :2, :3].sum() == 0
        assert x.sum((0, 2)).tolist() == [0, 0, 0]


def test_the_gradient_of_a_broadcast_input_is_one_sum():
    bias = torch.zeros(2, dtype=torch.bfloat16, requires_grad=True)
    dy = torch.tensor([2.0**30, 1, -(2.0**30)]).bfloat16()[:, None].expand(3, 2)
    with enabled():
        (torch.zeros_like(dy) + bias).backward(dy)
    assert bias.grad.tolist() == [1, 1]


@pytest.mark.parametrize("op", ["sum", "mean"])
def test_a_constant_gradient_takes_no_memory_as_in_pytorch(op):
    x, dy = sample(SHAPE).requires_grad_(), sample((4,))
    (dx,) = torch.autograd.grad(getattr(halfulp, op)(x, (0, -1)), x, dy)
    assert dx.stride() == (0, 1, 0)
    assert_same(dx, getattr(halfulp.grad, op)(dy, x, (0, -1)))
    for other in (x, x[:0], x[0, 0, 0]):
        assert set(torch.autograd.grad(getattr(halfulp, op)(other), other)[0].stride()) <= {0}
    with enabled():
        assert not torch.autograd.grad(x.sum(), x, create_graph=True)[0].requires_grad


def test_clipping_by_the_norm_does_not_overflow_on_the_way():
    weights = [torch.zeros(n, dtype=torch.bfloat16, requires_grad=True) for n in (9, 16)]
    for weight in weights:
        weight.grad = torch.full_like(weight, 2.0**100)
    with enabled():
        assert torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True) == 5 * 2.0**100
        assert F.normalize(torch.full((1, 4), 2.0**100).bfloat16()).tolist() == [[0.5] * 4]


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("linalg_vector_norm", lambda x: x.norm(3)),
        ("sum", lambda x: x.sum(dtype=torch.int32)),
        ("sum", lambda x: torch.sum(x, 0, out=torch.empty(0))),
        ("cumsum", lambda x: x.cumsum(0, dtype=torch.complex64)),
    ],
)
def test_what_the_kernels_lack_is_passed_on(name, call):
    x = sample(SHAPE)
    counts(reset=True)
    with enabled():
        y = call(x)
    assert counts() == ({}, {(name, "arguments"): 1})
    assert_same(y, call(x))


def test_pytorch_still_warns_of_no_degrees_of_freedom():
    with enabled(), pytest.warns(UserWarning, match="degrees of freedom"):
        assert sample((3, 1)).var(1).isnan().all()


FUNCTIONS = {
    "sum": lambda f, x: f.sum(x, 1),
    "mean": lambda f, x: f.mean(x),
    "var": lambda f, x: f.var(x, 0),
    "std": lambda f, x: f.std(x, (0, 1), correction=0),
    "norm": lambda f, x: getattr(f, "linalg", f).vector_norm(x, 2, 1, True),
    "norm1": lambda f, x: getattr(f, "linalg", f).vector_norm(x, 1, 0),
    "norm_inf": lambda f, x: getattr(f, "linalg", f).vector_norm(x, INF, 1),
    "logsumexp": lambda f, x: f.logsumexp(x, -1),
    "cumsum": lambda f, x: f.cumsum(x, 1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_higher_derivatives_against_finite_differences(name):
    x = sample((2, 3)).double().requires_grad_()

    def function(x):
        return FUNCTIONS[name](halfulp, x)

    checks = {"check_batched_grad": True, "fast_mode": True}
    assert torch.autograd.gradcheck(function, x, check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(function, x, check_fwd_over_rev=True, **checks)


@pytest.mark.parametrize("function", [torch.var_mean, torch.std_mean])
def test_higher_derivatives_of_a_dispersion_and_its_mean(function):
    op = getattr(torch.ops.halfulp, function.__name__)
    x = sample((2, 3)).double().requires_grad_()
    for call in (lambda x: op(x, [1], False, 1.0, []), lambda x: op(x, [], True, 0.0, [])[1]):
        assert torch.autograd.gradcheck(call, x, check_forward_ad=True, fast_mode=True)
        assert torch.autograd.gradgradcheck(call, x, check_fwd_over_rev=True, fast_mode=True)
    xs = sample(SHAPE)
    with enabled():
        assert_same(torch.vmap(function)(xs), function(xs, (1, 2)))


@pytest.mark.parametrize("op", [halfulp.std, halfulp.vector_norm])
def test_the_second_derivative_is_zero_where_there_is_no_first(op):
    assert_same(torch.func.hessian(op)(torch.zeros(3).half()), torch.zeros(3, 3).half())


@pytest.mark.parametrize("op", [halfulp.sum, halfulp.logsumexp, halfulp.cumsum])
def test_vmap_over_scalars(op):
    x = sample((5,))
    assert_same(torch.vmap(lambda it: op(it, -1))(x), x)
    assert_same(torch.vmap(torch.func.grad(lambda it: op(it, 0)))(x), torch.ones_like(x))
