"""halfulp.paddle.enable() in whole programs: refusals, errors, graphs, AMP and inference."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest
from paddle.nn import functional

import halfulp.paddle
from exactness import assert_same_bits
from halfulp import _native
from halfulp.testing import _oracle as oracle
from paddle_modes import MODES, eager, static, to_numpy, to_paddle, to_static
from samples import BFLOAT16, FLOAT16, channels_last, each_half, hurtful

SHAPE = (2, 3, 9, 8)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:paddle")


@pytest.fixture(autouse=True)
def _enabled():
    halfulp.paddle.enable()


def sample(dtype, shape=SHAPE):
    return hurtful(np.random.default_rng(0), shape, dtype, "normal")


def registered_kernels():
    kernels = paddle.base.core._get_registered_phi_kernels("function")
    return {(name, key) for name, keys in kernels.items() for key in keys}


@pytest.mark.parametrize("release", ["3.1.1", "3.4.0", "3.3.10", "0.0.0"])
def test_another_release_is_refused(release, monkeypatch):
    monkeypatch.setattr(paddle.version, "full_version", release)
    with pytest.raises(RuntimeError, match=f"cannot serve Paddle {release}, only .*3.3.1"):
        halfulp.paddle.enable()


def in_a_fresh_process():
    """Stock Paddle, then a library without the C interface, then the real one."""
    before = registered_kernels()
    x = sample(np.dtype(np.float32))
    stock = eager(network, x, dy=x[:, :, :5, :5])
    with pytest.raises(RuntimeError, match="is not registered"):
        eager(paddle.lgamma, sample(BFLOAT16))

    with pytest.MonkeyPatch.context() as patch:
        for library, reason in [(_native.__file__, "lacks"), ("absent.so", "is not loaded")]:
            patch.setattr(paddle.base.libpaddle, "__file__", library)
            with pytest.raises(RuntimeError, match=f"cannot serve Paddle .*its library {reason}"):
                halfulp.paddle.enable()
    assert registered_kernels() == before

    halfulp.paddle.enable()
    added = {key for _, key in registered_kernels() - before}
    assert added == {f"(CPU, Undefined(AnyLayout), {name})" for name in ("float16", "bfloat16")}
    assert before <= registered_kernels()
    assert_same_bits(eager(network, x, dy=x[:, :, :5, :5]), stock)
    assert_network(eager, network, BFLOAT16)


def test_only_half_kernels_on_a_cpu_change():
    code = f"import sys; sys.path[:] = {sys.path}; import {__name__} as t; t.in_a_fresh_process()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


STEPS = [
    ("pad", {"pad": [2, 1, 1, 1], "mode": "reflect"}),
    ("avg_pool2d", {"kernel_size": 3, "stride": 1, "padding": 1}),
    ("max_pool2d", {"kernel_size": 3, "stride": 2}),
    ("lgamma", {}),
]


def network(x):
    x = functional.pad(x, [2, 1, 1, 1], "reflect")
    x = functional.avg_pool2d(x, 3, 1, 1)
    return paddle.lgamma(functional.max_pool2d(x, 3, 2))


def exact_network(x):
    """Returns y, a dy, and dx."""
    inputs = [x]
    for op, args in STEPS:
        inputs.append(getattr(oracle, op)(inputs[-1], **args))
    y = inputs.pop()
    dy = gradient = sample(x.dtype, y.shape)
    for op, args in reversed(STEPS):
        gradient = getattr(oracle.grad, op)(gradient, inputs.pop(), **args)
    return y, dy, gradient


def assert_network(run, function, dtype, shape=SHAPE):
    x = sample(dtype, shape)
    y, dy, dx = exact_network(x)
    assert_same_bits(run(function, x, dy=dy), (y, dx))


@each_half
@pytest.mark.parametrize("mode", MODES)
def test_a_network_in_each_mode(mode, dtype):
    assert_network(MODES[mode], network, dtype)


@each_half
def test_a_graph_with_unknown_lengths(dtype):
    spec = paddle.static.InputSpec([None, 3, None, None], dtype.name)
    compiled = paddle.jit.to_static(network, [spec], full_graph=True)
    for shape in (SHAPE, (1, 3, 6, 13)):
        assert_network(eager, compiled, dtype, shape)


@pytest.mark.parametrize("run", [eager, static])
@each_half
def test_arguments_that_are_tensors(run, dtype):
    def function(x, pad, size):
        return (
            functional.pad(x, pad, "circular"),
            functional.adaptive_avg_pool2d(x, [size, 2]),
            paddle.eye(size, dtype=dtype.name),
        )

    x, dy = sample(dtype), sample(dtype, (2, 3, 12, 11))
    y, *others, dx = run(function, x, np.int32([1, 2, 0, 3]), np.array([4]), dy=dy)
    assert_same_bits(y, oracle.pad(x, [1, 2, 0, 3], "circular"))
    assert_same_bits(dx, oracle.grad.pad(dy, x, [1, 2, 0, 3], "circular"))
    assert_same_bits(others, (oracle.adaptive_avg_pool2d(x, [4, 2]), oracle.eye(4, dtype=dtype)))


@each_half
def test_a_saved_model_and_the_predictor(dtype, tmp_path):
    x, path = sample(dtype), str(tmp_path / "network")
    y = exact_network(x)[0]
    spec = paddle.static.InputSpec([None, *SHAPE[1:]], dtype.name)
    paddle.jit.save(paddle.jit.to_static(network, [spec], full_graph=True), path)
    assert_same_bits(eager(paddle.jit.load(path), x), (y,))

    config = paddle.inference.Config(f"{path}.json", "")
    config.disable_onednn()
    config.disable_glog_info()
    (predicted,) = paddle.inference.create_predictor(config).run([to_paddle(x)])
    assert_same_bits(to_numpy(predicted), y)


@each_half
@pytest.mark.parametrize("run", [static, to_static])
def test_amp_in_a_graph_casts_what_its_lists_say(run, dtype):
    def listed(x):
        kernels = {"pad3d", "pool2d", "lgamma"}
        with paddle.amp.auto_cast(dtype=dtype.name, custom_white_list=kernels):
            return network(x)

    def by_default(x):
        with paddle.amp.auto_cast(dtype=dtype.name):
            return functional.adaptive_max_pool2d(x, 4), functional.avg_pool2d(x, 2)

    x = sample(dtype)
    y, dy, dx = exact_network(x)
    assert_same_bits(run(listed, np.float32(x), dy=dy), (y, np.float32(dx)))
    maxima, averages = run(by_default, np.float32(x))
    assert_same_bits(maxima, oracle.adaptive_max_pool2d(x, 4))
    assert averages.dtype == np.float32


@each_half
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_eager_amp_changes_nothing_on_a_cpu(level, dtype):
    with paddle.amp.auto_cast(level=level, dtype=dtype.name):
        assert_network(eager, network, dtype)
        assert eager(network, np.float32(sample(dtype)))[0].dtype == np.float32


@each_half
def test_views_and_in_place_calls(dtype):
    x = sample(dtype)
    assert_same_bits(to_numpy(network(to_paddle(channels_last(x)))), exact_network(x)[0])
    assert_same_bits(to_numpy(network(to_paddle(x)[1:])), exact_network(x[1:])[0])

    tensor = to_paddle(x)
    tensor[:, :, ::2].lgamma_()
    tensor[1].lgamma_()
    x[:, :, ::2] = oracle.lgamma(x[:, :, ::2])
    x[1] = oracle.lgamma(x[1])
    assert_same_bits(to_numpy(tensor), x)


@each_half
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 1, 2, 1, 2, 1, 2, 1, 3)], ids=len)
def test_no_axes_no_elements_and_nine_axes(shape, dtype):
    x = sample(dtype, shape)
    flat, mask = x.ravel(), np.asarray(x > 0)
    y, dx = eager(paddle.lgamma, x, dy=x)
    assert_same_bits(y, oracle.lgamma(flat).reshape(shape))
    assert_same_bits(dx, oracle.grad.lgamma(flat, flat).reshape(shape))
    selected = eager(paddle.masked_select, x, mask, dy=x[mask])
    assert_same_bits(selected, (x[mask], np.where(mask, x, dtype.type(0))))
    assert_same_bits(eager(paddle.isclose, x, np.asarray(abs(x))), (mask,))
    assert_same_bits(eager(paddle.allclose, x, x), (True,))


@each_half
def test_second_gradients_of_the_linear_ops(dtype):
    x = sample(dtype)
    for op, args in STEPS[:2]:
        leaf = to_paddle(x)
        leaf.stop_gradient = False
        y = getattr(functional, op)(leaf, **args)
        dy = paddle.ones_like(y)
        dy.stop_gradient = False
        (dx,) = paddle.grad(y, leaf, dy, create_graph=True)
        (ddy,) = paddle.grad(dx, dy, to_paddle(x))
        assert_same_bits(to_numpy(ddy), getattr(oracle, op)(x, **args), op)


@pytest.mark.parametrize("run", [eager, static])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: functional.pad(x, [8, 0, 0, 0], "reflect"), "pad3d: in reflect mode"),
        (lambda x: paddle.isclose(x, x, atol=-1.0), "isclose: atol"),
        (lambda x: functional.max_pool2d(x, 0, 1), "pool: kernel_size"),
    ],
)
def test_a_kernels_error_is_an_exception(call, message, run):
    with pytest.raises(ValueError, match=message):
        run(call, sample(FLOAT16))


def test_wrong_dtypes_and_vast_results_are_exceptions():
    x = to_paddle(sample(BFLOAT16))
    with pytest.raises(TypeError, match="masked_select: mask"):
        paddle.masked_select(x, x)
    with pytest.raises(TypeError, match="dtype"):
        paddle.isclose(x, x.astype("int8"))
    with pytest.raises(MemoryError):
        paddle.eye(2**24, dtype="bfloat16")
    assert_network(eager, network, BFLOAT16)


@pytest.mark.full
def test_a_length_past_32_bits():
    padded = functional.pad(paddle.ones([3], "bfloat16"), [2**31 - 1, 1], value=2.0)
    assert padded.shape == [2**31 + 3]
    last = padded.as_strided([5], [1], offset=2 * (2**31 - 2))
    assert to_numpy(last).tolist() == [2, 1, 1, 1, 2]


def test_threads_may_call_at_once():
    x = sample(BFLOAT16)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: eager(network, x), range(16)))
    assert_same_bits(tuple(results), ((exact_network(x)[0],),) * 16)


def test_the_kernels_share_halfulps_state():
    x = np.array([[[2.0**100, 1, -(2.0**100), 0] * 64]], BFLOAT16)
    before = _native.slow_path_counts()
    assert_same_bits(eager(lambda x: functional.avg_pool1d(x, 4), x), (oracle.avg_pool1d(x, 4),))
    assert _native.slow_path_counts() != before
