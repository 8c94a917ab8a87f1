"""The indexed sums in PyTorch: every spelling in the drop-in, and the transforms."""

import contextlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

import halfulp
from halfulp.torch import counts, disable, enabled
from torch_support import sample

BF16 = torch.bfloat16


@pytest.fixture(autouse=True)
def fresh_state():
    counts(reset=True)
    yield
    disable()


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True)


def indices(limit, *shape, least=0):
    return torch.from_numpy(np.random.default_rng(shape).integers(least, limit, shape))


def coarse(shape, seed=0):
    """Sums of these are exact in float64, so PyTorch's own ops give the exact answer there."""
    return (sample(shape, seed) * 64).round() / 64


def test_the_gradient_of_a_row_that_is_looked_up_600_times():
    layer = torch.nn.Embedding(3, 2, padding_idx=2, dtype=BF16)
    with enabled():
        y = layer(torch.tensor([1, 2]).repeat(600))
    y.backward(torch.ones_like(y))
    assert layer.weight.grad.tolist() == [[0, 0], [600, 600], [0, 0]]


SHAPE = (3, 4, 35)
ROWS, COLUMNS, SIGNED = indices(3, 40), indices(4, 40), indices(4, 2, 1, 20, least=-4)
EVERYWHERE, MASK = indices(4, 3, 30, 35), torch.tensor([True, False, True])

# Each is a function of x, and of a function that gives the terms in a shape.
SPELLINGS = {
    "embedding": lambda x, terms: F.embedding(SIGNED.abs().int(), x.flatten(0, 1), padding_idx=-9),
    "embedding by frequency": lambda x, terms: F.embedding(
        torch.tensor([1, 1, 0, 1, 1]), x[0], scale_grad_by_freq=True
    ),
    "index_add": lambda x, terms: x.index_add(0, ROWS, terms(40, 4, 35), alpha=-0.75),
    "index_add_": lambda x, terms: x.clone().index_add_(-2, COLUMNS.int(), terms(3, 40, 35)),
    "index_add_ to zeros": lambda x, terms: x.new_zeros(4).index_add_(0, COLUMNS, terms(40)),
    "index_add_ to a view": lambda x, terms: x.clone()[..., 0].index_add_(1, COLUMNS, terms(3, 40)),
    "scatter_add": lambda x, terms: x.scatter_add(1, EVERYWHERE, terms(3, 30, 35)),
    "scatter_add_": lambda x, terms: x.clone().scatter_add_(
        1, EVERYWHERE[..., :1].expand(3, 30, 35), terms(3, 30, 35)
    ),
    "scatter_reduce": lambda x, terms: x.scatter_reduce(1, EVERYWHERE, terms(3, 30, 35), "sum"),
    "index_put": lambda x, terms: x.index_put((ROWS, COLUMNS), terms(40, 35), accumulate=True),
    "index_put_": lambda x, terms: x.mT.clone().index_put_(
        (ROWS[:20], SIGNED, COLUMNS[:20]), terms(2, 1, 20), True
    ),
    "gather": lambda x, terms: x.gather(1, EVERYWHERE),
    "take_along_dim": lambda x, terms: x.take_along_dim(EVERYWHERE, 1),
    "index_select": lambda x, terms: x.index_select(-2, COLUMNS),
    "x[i]": lambda x, terms: x[ROWS],
    "x[:, i]": lambda x, terms: x.mT.contiguous().mT[:, SIGNED],
    "x[:, i, j]": lambda x, terms: x[:, SIGNED, COLUMNS[:20]],
    "x[i, :, j]": lambda x, terms: x[ROWS, :, COLUMNS],
    "x[mask, i]": lambda x, terms: x[MASK, indices(4, 30, 2)],
}
each_spelling = pytest.mark.parametrize("spelling", SPELLINGS.values(), ids=SPELLINGS)


def forward(spelling, dtype):
    inputs = [coarse(SHAPE).to(dtype).requires_grad_()]

    def terms(*shape):
        inputs.append(coarse(shape, 1).to(dtype).requires_grad_())
        return inputs[-1]

    return spelling(inputs[0], terms), inputs


def with_gradients(y, inputs):
    dy = coarse(y.shape, 2).to(y.dtype)
    return [y, *torch.autograd.grad(y, inputs, dy, materialize_grads=True)]


@each_spelling
@pytest.mark.parametrize(
    "mode",
    [contextlib.nullcontext, lambda: FlopCounterMode(display=False)],
    ids=["plain", "watched"],
)
def test_each_spelling_with_its_gradients(spelling, mode):
    expected = [halfulp.cast(it, BF16) for it in with_gradients(*forward(spelling, torch.float64))]
    with enabled(), mode():
        y, inputs = forward(spelling, BF16)
    assert y.stride() == forward(spelling, BF16)[0].stride()
    if ("index", "size depends on data") in counts().passed_on:
        assert spelling is SPELLINGS["x[mask, i]"]
        with enabled():  # PyTorch's own gradient is an `index_put_`.
            assert_same(with_gradients(y, inputs), expected)
        return
    assert counts().taken.total() == 1
    assert_same(with_gradients(y, inputs), expected)
    with enabled(), torch.inference_mode():
        assert_same(forward(spelling, BF16)[0], expected[0])


def test_out_forms_and_values_that_broadcast():
    x, ones = torch.zeros(2, dtype=BF16), torch.ones(600, dtype=BF16)
    index = ones.long()
    with enabled():
        found = [torch.index_add(x, 0, index, ones, out=x.new_empty(0))]
        found += [torch.scatter_add(x, 0, index, ones, out=x.new_empty(2, 2)[:, 0])]
        found += [x.index_put((index,), ones[0], True), x.scatter(0, index, ones, reduce="add")]
    assert [y.tolist() for y in found] == [[0, 600]] * 4


def test_calls_with_nothing_to_add_are_left_alone():
    x = sample(SHAPE)
    leaf = x.clone().requires_grad_()
    with enabled():
        x[ROWS], x.gather(1, EVERYWHERE), x.index_select(0, ROWS), leaf[MASK]
        x[ROWS[:1]] = 1
        x.scatter_reduce(1, EVERYWHERE[:, :4], x, "amax")
        F.embedding(ROWS, leaf[0], sparse=True), leaf.gather(1, EVERYWHERE, sparse_grad=True)
    assert counts() == ({}, {})


REFUSED = [
    lambda x: F.embedding(torch.tensor([0, 4]), x[0]),
    lambda x: F.embedding(torch.tensor([-1]), x[0]),
    lambda x: F.embedding(torch.tensor([0.0]), x[0]),
    lambda x: F.embedding(ROWS, x),
    lambda x: x.index_add(0, torch.tensor([3]), x[:1]),
    lambda x: x.index_add(3, ROWS[:3], x),
    lambda x: x.index_add(0, ROWS[:2], x),
    lambda x: x.index_add(0, ROWS[:3], x.float()),
    lambda x: x.scatter_add(0, EVERYWHERE[:, :4], x),
    lambda x: x.scatter_add(0, ROWS, x),
    lambda x: x.index_put((torch.tensor([-4]),), x[0], True),
    lambda x: x.index_put((torch.tensor([0]), torch.tensor([4])), x[0, 0], True),
    lambda x: x.index_put((ROWS,), x, True),
    lambda x: x[ROWS, COLUMNS[:2]],
    lambda x: x[ROWS + 1],
    lambda x: x[MASK[:2], COLUMNS[:1]],
    lambda x: x.index_select(0, ROWS - 1),
    lambda x: x.gather(0, EVERYWHERE),
]


@pytest.mark.parametrize("call", REFUSED)
def test_errors_are_pytorchs(call):
    errors = []
    for state in (contextlib.nullcontext, enabled):
        with state(), pytest.raises((IndexError, RuntimeError)) as caught:
            call(sample(SHAPE).requires_grad_())
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


OWN_OPS = {
    "embedding": lambda x, index, terms: halfulp.embedding(index, x),
    "index_add": lambda x, index, terms: halfulp.index_add(x, -2, index, terms, alpha=0.5),
    "scatter_add": lambda x, index, terms: halfulp.scatter_add(x, 0, index[:, None], terms),
    "gather": lambda x, index, terms: torch.ops.halfulp.gather(x, index[:, None], 0, 0, ()),
    "index": lambda x, index, terms: torch.ops.halfulp.index(x, index[:, None], [1], 0, 0, ()),
    "index_put": lambda x, index, terms: torch.ops.halfulp.index_put(
        x, index[:, None], terms, [0], 0, 0, ()
    ),
}
each_op = pytest.mark.parametrize("function", OWN_OPS.values(), ids=OWN_OPS)


@each_op
def test_every_mix_of_modes_agrees_with_finite_differences(function):
    inputs = [sample(it).double().requires_grad_() for it in [(2, 2), (3, 2)]]

    def of_floats(x, terms):
        return function(x, torch.tensor([1, 0, 1]), terms)

    modes = {"check_batched_grad": True}
    assert torch.autograd.gradcheck(of_floats, inputs, check_forward_ad=True, **modes)
    assert torch.autograd.gradgradcheck(of_floats, inputs, check_fwd_over_rev=True, **modes)


def test_the_padding_row_has_a_tangent_but_no_gradient():
    weight, index = sample((3, 2)).requires_grad_(), torch.tensor([0, 1])
    y, tangent = torch.func.jvp(lambda it: halfulp.embedding(index, it, 1), (weight,), (weight,))
    assert_same(tangent, y)
    dy = torch.ones_like(y, requires_grad=True)
    (dweight,) = torch.autograd.grad(
        halfulp.embedding(index, weight, 1), weight, dy, create_graph=True
    )
    assert torch.autograd.grad(dweight, dy, torch.ones_like(weight))[0].tolist() == [[1, 1], [0, 0]]


@each_op
@pytest.mark.parametrize("axes", [(0, 0, 0), (None, 0, None), (0, None, 0)], ids=str)
def test_vmap(function, axes):
    mapped = sample((3, 4, 5)), indices(4, 3, 9), sample((3, 9, 5), 1)
    given = [it if axis == 0 else it[0] for it, axis in zip(mapped, axes, strict=True)]

    def with_vjp(x, index, terms):
        y, pull_back = torch.func.vjp(lambda x, terms: function(x, index, terms), x, terms)
        return y, *pull_back(y)

    found = torch.vmap(with_vjp, axes)(*given)
    for i in range(3):
        one = [it[i] if axis == 0 else it for it, axis in zip(given, axes, strict=True)]
        assert_same([it[i] for it in found], list(with_vjp(*one)))


@pytest.mark.parametrize(
    "name", ["embedding", "index_add_", "scatter_add", "index_put", "gather", "x[i, :, j]"]
)
def test_transforms_in_the_drop_in(name):
    def loss(x):
        y = SPELLINGS[name](x, lambda *shape: coarse(shape, 1).to(x.dtype))
        return y.flatten()[:50].double().sum(), y

    def derivatives(xs):
        tangent = torch.func.jvp(loss, (xs[0],), (xs[1],))[1][1]
        return *torch.vmap(torch.func.grad(loss, has_aux=True))(xs), tangent

    xs = coarse((2, *SHAPE))
    expected = [halfulp.cast(it, BF16) for it in derivatives(xs.double())]
    with enabled():
        assert_same(list(derivatives(xs)), expected)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_compiled_calls_give_the_eager_bits(backend):
    def model(x, rows, columns):
        y = x.index_add(0, rows, F.embedding(rows, x.flatten(1)).view(-1, *x.shape[1:]))
        y.index_put_((rows, columns), x[rows, columns], accumulate=True)
        return y.gather(1, columns.view(1, -1, 1))

    x = sample(SHAPE).requires_grad_()
    with enabled():
        compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
        assert_same(*(with_gradients(it(x, ROWS, COLUMNS), [x]) for it in (compiled, model)))
