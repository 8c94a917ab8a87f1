"""halfulp's own functions are operators of Paddle's: in its autograd, and in its graphs."""

import gc
import subprocess
import sys

import numpy as np
import paddle
import pytest

import halfulp
from exactness import assert_same_bits
from framework_calls import SHAPE, converted, each_call, first, gradient_args, in_dtype
from halfulp._backends.paddle import operators
from halfulp.testing import _oracle as oracle
from paddle_modes import to_numpy, to_paddle
from samples import FLOAT16, hurtful
from toy_op import formula, toy  # noqa: F401


def leaf(values=(((2.0, 3, 4, 5),),), dtype="float32"):
    return paddle.to_tensor(np.array(values, dtype), stop_gradient=False)


def average(x):
    return halfulp.avg_pool1d(x, 2)


def listed(tensor):
    return tensor.numpy().ravel().tolist()


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (average, [6, 6, 10, 10]),
        (lambda x: halfulp.max_pool1d(x, 2), [1, 25, 1, 41]),
        (lambda x: halfulp.max_pool1d(x, 2, return_mask=True)[0], [1, 25, 1, 41]),
        (lambda x: halfulp.pad(x, [1, -1], value=7), [17, 25, 33, 1]),
        (lambda x: halfulp.frame(x, 3, 1), [17, 97, 129, 41]),
        (lambda x: halfulp.masked_select(x, x > 3), [1, 1, 33, 41]),
        (lambda x: halfulp.cast(x, "float64"), [17, 25, 33, 41]),
    ],
)
def test_a_gradient_penalty(function, expected):
    x = leaf()
    (gradient,) = paddle.grad((function(x) ** 2).sum(), x, create_graph=True)
    (x.sum().astype(gradient.dtype) + (gradient**2).sum()).backward()
    assert listed(x.grad) == expected


def test_derivatives_of_higher_order():
    def third(function):
        x = leaf()
        (one,) = paddle.grad((function(x) ** 3).sum(), x, create_graph=True)
        (two,) = paddle.grad((one * one).sum(), x, create_graph=True)
        return listed(paddle.grad(two.sum(), x)[0])

    assert third(average) == third(lambda x: x.reshape([2, 2]).sum(-1) / 2)
    x = leaf(dtype="float64")
    (gradient,) = paddle.grad(halfulp.lgamma(x).sum(), x, create_graph=True)
    assert listed(paddle.grad(gradient.sum(), x)[0]) == listed(x.polygamma(1))


def third_derivative(function, values):
    y = function(x := leaf(values, "float64"))
    for goes_on in True, True, False:
        (y,) = paddle.grad(y.sum(), x, create_graph=goes_on)
    return listed(y)


@pytest.mark.parametrize(
    "cube",
    [
        lambda same, x: same(x) * x * x,
        lambda same, x: x * x * same(x),
        lambda same, x: x * x * x + same(x),
        lambda same, x: same(x) * same(x) * same(x),
        lambda same, x: same(same(x) * x) * x,
        lambda same, x: same(x * x * x),
    ],
)
@pytest.mark.parametrize(
    "same", [lambda x: halfulp.pad(x, [0, 0]), lambda x: halfulp.max_pool1d(x, 1)]
)
def test_a_third_derivative_among_paddles_own_ops(cube, same):
    assert third_derivative(lambda x: cube(same, x), [[[2.0, 3.0]]]) == [6, 6]


def test_an_op_in_a_hook_leaves_the_pass_recording():
    x = leaf([2.0, 3.0])
    (once,) = paddle.grad((x * x * x).sum(), x, create_graph=True)
    once.register_hook(lambda gradient: halfulp.pad(gradient, [0, 0]))
    (twice,) = paddle.grad(once.sum(), x, create_graph=True)
    assert listed(paddle.grad(twice.sum(), x)[0]) == [6, 6]


def test_the_third_derivative_of_a_bare_function():
    assert third_derivative(halfulp.sigmoid, [0.0]) == [-0.125]
    assert third_derivative(halfulp.lgamma, [2.0]) == listed(leaf([2.0], "float64").polygamma(2))


@pytest.mark.parametrize("order", [1, 2])
def test_a_saved_tensor_that_is_cleared(order):
    z = leaf() * 1
    y = halfulp.lgamma(z)
    if order == 2:
        (y,) = paddle.grad(y, z, create_graph=True)
    z._clear_data()
    with pytest.raises(ValueError, match=r"lgamma: a tensor that was saved .* has been cleared"):
        y.sum().backward()


def test_a_change_in_place_to_a_saved_array_is_an_error():
    z = leaf() * 1
    y = halfulp.lgamma(z)
    z.scale_(10)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    mask = paddle.to_tensor([True, False, True, False])
    y = halfulp.masked_select(leaf(), mask)
    mask.logical_not_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_but_not_where_paddle_saves_only_the_result():
    x = leaf([0.0])
    z = x * 1
    y = halfulp.sigmoid(z)
    z.add_(y)
    assert listed(paddle.grad(y, x)[0]) == [0.25]


def test_hooks():
    x = leaf()
    y = average(x)
    y.register_hook(lambda gradient: gradient * 10)
    y.sum().backward()
    assert listed(x.grad) == [5] * 4


@pytest.mark.parametrize("function", [average, halfulp.lgamma, lambda x: halfulp.max_pool1d(x, 2)])
def test_a_second_backward_pass(function):
    x = leaf()
    y = function(x)
    y.backward(retain_graph=True)
    once = x.grad.numpy()
    y.backward()
    assert listed(x.grad) == (2 * once).ravel().tolist()
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        y.backward()


def resident_megabytes():
    gc.collect()
    with open("/proc/self/statm") as fields:
        return int(fields.read().split()[1]) / 256


def without_backward(x):
    halfulp.max_pool2d(x * 1, 2)


def with_double_backward(x):
    paddle.grad(halfulp.lgamma(x[..., :1]), x, x[..., :1], create_graph=True)[0].backward()


@pytest.mark.parametrize("step", [without_backward, with_double_backward])
def test_nothing_leaks(step):
    sizes = []
    for _ in range(30):
        step(leaf(np.ones((1, 2, 1024, 1024))))  # Its 8 MB would add up to 200.
        sizes.append(resident_megabytes() if len(sizes) in (4, 29) else 0)
    assert sizes[29] - sizes[4] < 80


@each_call
def test_the_check_for_nan_sees_only_finished_results(op, args):
    x = leaf(np.abs(hurtful(np.random.default_rng(0), SHAPE, FLOAT16, "normal")) + 1)
    args = in_dtype(args, np.float32)
    for _ in range(8):
        paddle.full(SHAPE, float("nan"))  # The allocator hands this memory out again.
    paddle.set_flags({"FLAGS_check_nan_inf": 1})
    try:
        for array in (
            x,
            x.detach(),
            x.transpose([0, 1, 3, 2]).contiguous().transpose([0, 1, 3, 2]).detach(),
        ):
            y = first(getattr(halfulp, op)(array, **converted(args, to_paddle)))
            if array is x:
                y.sum().backward()
    finally:
        paddle.set_flags({"FLAGS_check_nan_inf": 0})
    assert np.isfinite(x.grad.numpy()).all()


def test_the_check_for_nan_does_not_see_recycled_memory():
    for length in range(100, 3000, 100):
        x = paddle.ones([length])
        stale = [paddle.full([length], float("nan")) for _ in range(20)]
        del stale
        paddle.set_flags({"FLAGS_check_nan_inf": 1})
        try:
            assert not halfulp.lgamma(x).numpy().any()
        finally:
            paddle.set_flags({"FLAGS_check_nan_inf": 0})


@each_call
@pytest.mark.parametrize("full_graph", [True, pytest.param(False, marks=pytest.mark.full)])
def test_to_static(op, args, full_graph):
    function = getattr(halfulp, op)
    tensors = converted({k: v for k, v in args.items() if isinstance(v, np.ndarray)}, to_paddle)

    def model(x, tensors):
        return function(x, **{**args, **tensors})

    rng = np.random.default_rng(0)
    x = hurtful(rng, SHAPE, FLOAT16, "normal")
    tensor = leaf(x, FLOAT16)
    y = paddle.jit.to_static(model, full_graph=full_graph)(tensor, tensors)
    assert_same_bits(to_numpy(y), getattr(oracle, op)(x, **args))
    dy = hurtful(rng, first(y).shape, FLOAT16, "normal")
    first(y).backward(to_paddle(dy))
    expected = getattr(oracle.grad, op)(dy, x, **gradient_args(args))
    assert_same_bits(to_numpy(tensor.grad), first(expected))


def test_a_graph_with_a_0d_value():
    x = leaf(1.0)
    y = paddle.jit.to_static(halfulp.lgamma, full_graph=True)(x)
    y.backward()
    assert (y.shape, listed(y)) == ([], [0])
    assert_same_bits(x.grad.numpy(), halfulp.grad.lgamma(np.float32(1), np.float32(1)))


def run_graph(build, **feed):
    paddle.enable_static()
    try:
        program = paddle.static.Program()
        with paddle.static.program_guard(program):
            inputs = [paddle.static.data(k, [-1] * v.ndim, v.dtype.name) for k, v in feed.items()]
            for value in inputs:
                value.stop_gradient = False
            results = build(*inputs)
        return paddle.static.Executor().run(program, feed=feed, fetch_list=list(results))
    finally:
        paddle.disable_static()


def test_a_graph_with_unknown_lengths():
    def build(x):
        y, indices = halfulp.max_pool1d(x, 2, return_mask=True)
        others = halfulp.isclose(x, 4), halfulp.allclose(x, x), halfulp.eye(2, like=x)
        assert halfulp.adaptive_avg_pool1d(x, 3).shape == [-1, -1, 3]
        return y, indices, *paddle.static.gradients([y], [x]), *others

    results = run_graph(build, x=np.array([[[1, 2, 4, 3]]], FLOAT16))
    expected = [[2, 4], [1, 2], [0, 1, 1, 0], [0, 0, 1, 0], [1], [1, 0, 0, 1]]
    assert [result.ravel().tolist() for result in results] == expected


def shape_in_a_graph(function, *shapes):
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program()):
            inputs = [paddle.static.data(f"in{i}", it, "float32") for i, it in enumerate(shapes)]
            return function(*inputs).shape
    finally:
        paddle.disable_static()


@pytest.mark.parametrize(
    ("op", "args", "declared", "actual", "expected"),
    [
        ("avg_pool1d", (400, 16000), [1, 1, -1], [1, 1, 48000], [1, 1, -1]),
        ("avg_pool3d", (2,), [-1] * 5, [1, 2, 4, 4, 4], [-1] * 5),
        ("avg_pool2d", (3, 2, "same"), [-1, 3, 9, -1], [2, 3, 9, 5], [-1, 3, 5, -1]),
        ("max_pool1d", (70000,), [2, 1, -1], [2, 1, 140000], [2, 1, -1]),
        ("adaptive_max_pool2d", (2,), [-1, 3, -1, -1], [1, 3, 4, 6], [-1, 3, 2, 2]),
        ("adaptive_max_pool1d", (1,), [1, 1, -1], [1, 1, 70000], [1, 1, 1]),
        ("frame", (8192, 2048), [-1] * 5, [1, 1, 1, 2, 20000], [-1, -1, -1, -1, 8192, -1]),
        ("pad", ([-5000, 0],), [2, -1], [2, 6000], [2, -1]),
    ],
)
def test_a_length_is_static_only_if_it_is_known(op, args, declared, actual, expected):
    def model(x):
        return getattr(halfulp, op)(x, *args)

    assert shape_in_a_graph(model, declared) == expected
    signature = [paddle.static.InputSpec(declared, "float32")]
    found = []
    for function in model, paddle.jit.to_static(model, signature, full_graph=True):
        y = function(x := leaf(np.arange(np.prod(actual)).reshape(actual)))
        y.sum().backward()
        found.append((y.shape, listed(y), listed(x.grad)))
    assert found[0] == found[1]


def test_unknown_lengths_broadcast():
    assert shape_in_a_graph(halfulp.isclose, [-1, -1, -1, 1], [5, 0, 1, -1, 1]) == [5, 0, -1, -1, 1]


def test_a_graph_refuses_a_call_that_no_length_would_suit():
    with pytest.raises(ValueError, match="frame_length"):
        shape_in_a_graph(lambda x: halfulp.frame(x, 8, 1), [-1, 4])
    with pytest.raises(ValueError, match="hop_length"):
        shape_in_a_graph(lambda x: halfulp.frame(x, 8192, 0), [-1, -1])


def test_a_graph_refuses_a_second_derivative():
    def build(x):
        (gradient,) = paddle.static.gradients([halfulp.lgamma(x)], [x])
        return paddle.static.gradients([x.sum() + (gradient * gradient).sum()], [x])

    with pytest.raises(NotImplementedError, match="second derivatives work in eager mode"):
        run_graph(build, x=np.ones(2, np.float32))


@pytest.mark.full
def test_a_saved_program_loads_in_another_process(tmp_path):
    signature = [paddle.static.InputSpec([-1, 1, -1], "float32")]
    paddle.jit.save(paddle.jit.to_static(average, signature, full_graph=True), str(tmp_path / "it"))
    code = """
import sys, paddle, halfulp.paddle
halfulp.paddle.register_operators()
print(paddle.jit.load(sys.argv[1])(paddle.to_tensor([[[2.0, 3, 4, 5]]])).tolist())
"""
    command = [sys.executable, "-c", code, tmp_path / "it"]
    assert subprocess.check_output(command, text=True) == "[[[2.5, 4.5]]]\n"


@pytest.mark.parametrize("results", [(0,), (1,), (0, 1)], ids=str)
@pytest.mark.parametrize("count", [2, 3], ids=["without bias", "with bias"])
def test_an_op_of_several_arrays_and_results(toy, count, results):  # noqa: F811
    operators.register_operators([toy.op])
    values = np.random.default_rng(0).integers(-5, 6, (count, 3)) + 0.0

    def loss(function, arrays):
        ys = function(*arrays, scale=3.0)
        return sum((ys[i] * ys[i]).sum() for i in results) + sum((x * x).sum() for x in arrays)

    def eagerly(function):
        arrays = [leaf(row, "float64") for row in values]
        once = paddle.grad(loss(function, arrays), arrays, create_graph=True)
        twice = paddle.grad(sum((dx * dx).sum() for dx in once), arrays)
        return [*map(listed, once)], [*map(listed, twice)]

    once, twice = eagerly(formula)
    assert eagerly(toy) == (once, twice)
    feed = {f"in{i}": row for i, row in enumerate(values)}
    in_a_graph = run_graph(lambda *xs: paddle.static.gradients([loss(toy, xs)], list(xs)), **feed)
    assert [dx.tolist() for dx in in_a_graph] == once


def test_each_gradient_has_the_dtype_of_its_own_array(toy):  # noqa: F811
    operators.register_operators([toy.op])
    x, bias = leaf(np.full(3, 1 + 2.0**-30), "float64"), leaf(np.ones(3), "float32")
    out, _ = toy(x, x, bias)
    (dbias,) = paddle.grad(out, [bias], x)
    assert (dbias.dtype, listed(dbias)) == (paddle.float32, [1, 1, 1])
