"""The ops that `reproducible=True` computes by formulas, which round more than once.

Their values and gradients are compared with PyTorch's own in float64.
"""

import contextlib
import copy
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint

from halfulp.torch import counts, enabled

pytestmark = pytest.mark.filterwarnings("error::halfulp.torch.NotReproducibleWarning")


def functional(names):
    return [f"nn.functional.{it}" for it in names.split()]


FORMULAS = [
    *["log2", "log10", "exp2", "tan", "sinh", "cosh", "atanh", "sinc", "logit", "logaddexp"],
    *["xlogy", "addr", "remainder", "fmod", "floor_divide", "div", "maximum", "amin", "clamp"],
    *["nansum", "nanmean", "prod", "cumprod", "linalg.vector_norm", "dist", "cdist", "renorm"],
    *["put", "take", "trace", "linalg.cross", "grid_sampler_2d", "_upsample_bilinear2d_aa"],
    *["_softmax_backward_data", "_batch_norm_with_update", "outer"],
    "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu",
    *functional("binary_cross_entropy binary_cross_entropy_with_logits kl_div l1_loss huber_loss"),
    *functional("smooth_l1_loss logsigmoid embedding_bag ctc_loss unfold grid_sample celu"),
]
# PyTorch's gradient ops for these run if the drop-in comes on after the forward pass.
TAKEN = [
    *["tanh", "sigmoid", "softmax", "log_softmax", "unfold", "native_batch_norm"],
    *functional("gelu silu mish softplus elu glu mse_loss nll_loss embedding pad interpolate"),
    *functional("layer_norm group_norm batch_norm avg_pool2d avg_pool3d adaptive_avg_pool2d"),
    *functional("adaptive_avg_pool3d max_pool2d adaptive_max_pool3d scaled_dot_product_attention"),
]


def converted(values, dtype):
    def convert(x):
        return x.detach().to(dtype).requires_grad_(x.requires_grad) if x.is_floating_point() else x

    return tree_map_only(torch.Tensor, convert, values)


def with_gradients(function, args, kwargs=None, *, forward=False, backward=False):
    def state(is_on):
        return enabled(reproducible=True) if is_on else contextlib.nullcontext()

    with state(forward):
        y = tree_leaves(function(*args, **kwargs or {}))[0]
    xs = [it for it in tree_leaves([args, kwargs]) if torch.is_tensor(it) and it.requires_grad]
    if not y.requires_grad:
        return [y]
    dy = (torch.arange(y.numel()) % 7 - 2).view(y.shape).to(y.dtype)
    with state(backward):
        return [y, *torch.autograd.grad(y, xs, dy, materialize_grads=True)]


def assert_near(ours, exact, bits=17):
    """Some dozens of roundings in float32, on terms as large as the largest result or 1."""
    for got, wanted in zip(ours, exact, strict=True):
        got, wanted = got.detach().to_dense().double(), wanted.detach().to_dense().double()
        size = max([1.0, *wanted[wanted.isfinite()].abs().tolist()])
        torch.testing.assert_close(got, wanted, rtol=0, atol=size * 2.0**-bits, equal_nan=True)


def is_covered(name, sample):
    """docs/pytorch.md lists what these formulas leave to PyTorch, with a warning."""
    if name == "cdist":
        return sample.args[1] != math.inf
    if name == "nn.functional.embedding_bag":
        return not sample.kwargs.get("scale_grad_by_freq") and "max_norm" not in sample.kwargs
    if name == "nn.functional.embedding":
        return "max_norm" not in sample.kwargs
    if name == "nn.functional.grid_sample":
        return sample.input.dim() == 4
    if name.startswith("nn.functional.avg_pool"):
        divisor = sample.kwargs.get("divisor_override", (*sample.args, *[None] * 6)[5])
        return (divisor or 1) > 0
    return not sample.kwargs.get("dropout_p") and sample.kwargs.get("mode") != "lanczos"


@pytest.mark.parametrize("limit", [3, pytest.param(60, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", FORMULAS + TAKEN)
def test_pytorchs_samples(op_db, name, limit):
    infos = [it for it in op_db if it.name == name]
    if not infos:
        pytest.skip("this release of PyTorch has no such samples")
    for info in infos:
        samples = itertools.islice(
            info.sample_inputs("cpu", torch.float32, info.supports_autograd), 200
        )
        samples = [it for it in samples if is_covered(name, it)]
        for sample in samples[:: -(len(samples) // limit + 1)]:
            call = [(sample.input, *sample.args), sample.kwargs]
            wide = converted(call, torch.float64)
            wide = tree_map_only(
                torch.dtype, lambda it: torch.float64 if it.is_floating_point else it, wide
            )
            ours = with_gradients(info, *call, forward=name in FORMULAS, backward=True)
            # That gradient is an exponential of logarithms as large as the loss, up to 2^8.
            assert_near(ours, with_gradients(info, *wide), 13 if name.endswith("ctc_loss") else 17)


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).requires_grad_()


INDEX = torch.tensor([[0, 2, 2], [0, 0, 2]])
OTHERS = {
    "shrink": lambda x: F.interpolate(x, (3, 4), mode="bicubic", antialias=True),
    "grow": lambda x: F.interpolate(x, None, (1.7, 0.6), "bilinear", antialias=True),
    "corners": lambda x: F.interpolate(x, (4, 9), None, "bicubic", True, antialias=True),
    "fold": lambda x: F.fold(x[0, 0, :8], (4, 4), 2),
    "scatter mean": lambda x: x[0, 0].scatter_reduce(0, INDEX, x[0, 1, :2, :3], "mean"),
    "scatter sum": lambda x: x[0, 0].scatter_reduce(
        0, INDEX, x[0, 1, :2, :3], "sum", include_self=False
    ),
    "many distances": lambda x: torch.cdist(x.flatten(0, 2), x[0, 0] + 1),
    "rotation": lambda x: torch.view_as_real(
        torch.view_as_complex(x[..., :2].contiguous()) * torch.polar(*x.detach()[:, 0, :, 0]) * 0.3
    ),
    "powers": lambda x: x * torch.logspace(-1, 1, 9, 3, dtype=x.dtype),
    "frozen norm": lambda x: torch.ops.aten._batch_norm_no_update(
        x, x[0, :, 0, 0], None, *x.detach()[:, :, 1, 1].abs(), 0.1, 0.5
    ),
    "weight norm": lambda x: torch._weight_norm_interface(
        x.detach(), x.detach()[:, :1, :1, :1] + 1
    ),
    "in place": lambda x: (x * x).log2_(),
}


@pytest.mark.parametrize("function", OTHERS.values(), ids=OTHERS)
def test_other_calls(function):
    args = [noise(2, 2, 11, 9)]
    ours = with_gradients(function, args, forward=True, backward=True)
    assert_near(ours, with_gradients(function, converted(args, torch.float64)))


def test_results_that_must_be_whole_and_zeros():
    powers = torch.arange(-100.0, 100)
    with enabled(reproducible=True):
        assert torch.equal(powers.exp2().log2(), powers)
        assert torch.tensor([10.0**k for k in range(11)]).log10().tolist() == list(range(11))
        assert torch.arange(5).square().sqrt().tolist() == list(range(5))
        zeros = torch.zeros(37)
        assert not torch.cat([zeros.maximum(-zeros), zeros.minimum(-zeros)]).signbit().any()


def test_hardswish_keeps_a_nan_in_its_gradient():
    x = torch.tensor([math.nan, -4, 0, 4] * 9, dtype=torch.bfloat16, requires_grad=True)
    with enabled(reproducible=True):
        F.hardswish(x).sum().backward()
    assert x.grad.nan_to_num(9).tolist() == [9, 0, 0.5, 1] * 9


def test_operands_are_not_rounded_to_the_dtype_of_the_result():
    x, odd = torch.tensor([4096, 1], dtype=torch.bfloat16), torch.tensor([2**25 + 3])
    half, huge = torch.empty(1, dtype=torch.float16), torch.tensor([2.0**200], dtype=torch.float64)
    with enabled(reproducible=True):
        assert (x // 257).tolist() == [15, 0]
        assert x.div(torch.tensor(257), rounding_mode="floor").tolist() == [15, 0]
        assert (x.half()[1:] // 0.1).item() == 9
        assert torch.remainder(torch.tensor([4097.0]), 2, out=half).item() == 1
        assert torch.remainder(odd, 2, out=torch.empty(1)).item() == 1
        assert torch.div(odd, 2, rounding_mode="trunc", out=torch.empty(1)).item() == 2**24
        assert torch.log2(huge, out=torch.empty(1)).item() == 200
        assert torch.sqrt(torch.tensor([90000]), out=half).item() == 300
        assert torch.full((39,), 3.0).prod(dtype=torch.int64).item() == 3**39


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("loss", [F.smooth_l1_loss, F.huber_loss])
def test_the_mean_loss_of_no_samples_has_an_empty_gradient(loss, dtype):
    x = torch.ones(0, 4, dtype=dtype, requires_grad=True)
    with enabled(reproducible=True):
        loss(x, x.detach()).backward()
    assert x.grad.shape == (0, 4)


def test_a_nan_reaches_the_gradient_of_smooth_l1_loss():
    x = torch.tensor([math.nan, 0.5, -3], requires_grad=True)
    with enabled(reproducible=True):
        F.smooth_l1_loss(x, torch.zeros(3), reduction="sum").backward()
    assert x.grad[0].isnan()
    assert x.grad[1:].tolist() == [0.5, -1]


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_the_padding_of_grid_sample_does_not_read_the_first_pixel(mode):
    x = torch.arange(25.0).view(1, 1, 5, 5)
    x[..., 0, 0] = math.nan
    grid = torch.tensor([[[[5, 5], [1.125, 1], [-0.875, -0.875]]]])

    def sampled(x, grid):
        return F.grid_sample(x, grid, mode, align_corners=True)

    args = [x.requires_grad_(), grid.requires_grad_()]
    ours = with_gradients(sampled, args, forward=True, backward=True)
    assert ours[0].flatten().isnan().tolist() == [False, False, True]
    assert_near(ours, with_gradients(sampled, converted(args, torch.float64)))


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_grid_sample_with_numbers_that_are_not_finite(mode, padding, align_corners):
    x = noise(1, 2, 4, 5)
    grid = torch.tensor([[[[math.nan, 0.3], [0.3, math.inf], [-math.inf, 0.6], [0.4, -0.3]]]])
    outside, dy = torch.full((1, 1, 1, 2), 2.7), torch.full((1, 2, 1, 1), math.inf)

    def outcome(x, grid, outside, dy):
        y = F.grid_sample(x, grid, mode, padding, align_corners)
        far = F.grid_sample(x, outside, mode, padding, align_corners)
        return y, torch.autograd.grad(far, x, dy)[0].isfinite()

    with enabled(reproducible=True):
        ours = outcome(x, grid, outside, dy)
    assert_near(ours, outcome(*converted([x, grid, outside, dy], torch.float64)))


@pytest.mark.parametrize("order", [3, -3, 1.5, 200])
def test_the_powers_in_a_norm_neither_overflow_nor_underflow(order):
    sizes = torch.tensor([1e30, 1e-30, 0, math.inf])
    with enabled(reproducible=True):
        assert torch.equal(torch.linalg.vector_norm(-sizes[:, None], order, 1), sizes)
        pairs = torch.linalg.vector_norm(sizes.expand(2, 4), order, 0)
        assert torch.equal(pairs, sizes * torch.linalg.vector_norm(torch.ones(2), order))


def test_a_jacobian_of_cdist_is_right_or_refused():
    def distances(x):
        return torch.cdist(x, torch.zeros(1, 2))

    x = torch.tensor([[2.0, 0], [0, -3]])
    with enabled(reproducible=True):
        rows = torch.func.jacrev(distances, chunk_size=1)(x)
        assert rows.view(2, 4).tolist() == [[1, 0, 0, 0], [0, 0, 0, -1]]
        with pytest.raises(RuntimeError, match="chunk_size=1"):
            torch.func.jacrev(distances)(x)


def test_an_out_that_is_an_input_and_an_error_of_pytorchs():
    x, y = torch.tensor([7.0, -7.0]), torch.tensor([4.0, 4.0])
    with enabled(reproducible=True):
        assert torch.remainder(x, y, out=y) is y
        assert y.tolist() == [3, 1]
        with pytest.raises(RuntimeError, match="between 0 and 1"):
            F.binary_cross_entropy(x, y)
        with pytest.raises(RuntimeError, match="expects p to be in"):
            x.bernoulli_(2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_row_does_not_depend_on_its_company(dtype):
    x, lengths = noise(40, 8).detach().to(dtype), torch.arange(2049, 2129, 2)[:, None]
    points, factors = noise(3, 8), noise(2, 8, 8).to(dtype)
    calls = [
        lambda x, n: x / n,
        lambda x, n: x / 64 * n,
        lambda x, n: torch.cdist(x.float(), points),
        lambda x, n: torch.einsum("bi,ij,jk->bk", x, *factors),
    ]
    with enabled(reproducible=True):
        for call in calls:
            alone = [call(*row) for row in zip(x.split(1), lengths.split(1), strict=True)]
            assert torch.equal(torch.cat(alone), call(x, lengths))


@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize("padding", [0, 1, 400])
def test_the_first_of_equal_elements_comes_first(padding, largest):
    x = (noise(20, 40).detach() * 3).round().bfloat16()
    x[0, 3:9:2] = math.nan
    order = x.argsort(dim=1, descending=largest, stable=True)
    padded = F.pad(x, (0, padding), value=-math.inf if largest else math.inf)
    with enabled(reproducible=True):
        assert torch.equal(padded.argsort(1, largest)[:, :37], order[:, :37])
        assert torch.equal(padded.T.topk(4, 0, largest, sorted=False).indices.T, order[:, :4])
        if not largest:
            assert torch.equal(padded.kthvalue(4).indices, order[:, 3])


def test_a_quotient_by_a_number_is_truncated_before_it_is_rounded():
    x = torch.tensor([334, -334], dtype=torch.bfloat16)
    with enabled(reproducible=True):
        assert x.div(5, rounding_mode="trunc").tolist() == [66, -66]


def test_a_gradient_inside_a_checkpoint():
    def forces(x):
        return torch.autograd.grad(torch.cdist(x, x + 1, 1).sum(), x)[0] * x

    def recomputed(x):
        return checkpoint(forces, x, use_reentrant=False)

    x = noise(4, 3)
    ours = with_gradients(recomputed, [x], forward=True, backward=True)
    assert_near(ours, with_gradients(forces, [x]))


def test_random_numbers_follow_their_distributions():
    count, generator = 40_000, torch.Generator().manual_seed(0)
    x, spread = torch.empty(count), 4 / math.sqrt(count)
    with enabled(reproducible=True):
        assert abs(x.bernoulli_(0.3, generator=generator).mean() - 0.3) < spread / 2
        assert abs(x.exponential_(2, generator=generator).mean() - 0.5) < spread / 2
        assert abs((x > 1).float().mean() - math.exp(-2)) < spread / 2
        assert abs(x.uniform_(-1, 3, generator=generator).mean() - 1) < spread * 1.2
        assert -1 <= x.min() < x.max() < 3
        picks = torch.tensor([0.2, 0, 0.8]).expand(count, 3).multinomial(1, generator=generator)
        assert abs(picks.float().mean() - 1.6) < spread
        assert not (picks == 1).any()


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(5, 4, 2, batch_first=True, bidirectional=True),
        lambda: nn.LSTM(5, 4, 2, bias=False, proj_size=3),
        lambda: nn.GRU(5, 4, bidirectional=True),
        lambda: nn.RNN(5, 4),
    ],
)
def test_recurrent_layers(layer):
    torch.manual_seed(0)
    model, x = layer(), noise(6, 6, 5)

    def joined(model):
        return lambda x, *_: torch.cat([it.flatten() for it in tree_leaves(model(x))])

    wide = copy.deepcopy(model).double()
    exact = with_gradients(joined(wide), [*converted([x], torch.float64), *wide.parameters()])
    counts(reset=True)
    ours = with_gradients(joined(model), [x, *model.parameters()], forward=True, backward=True)
    assert_near(ours, exact)
    assert not counts().passed_on
    axis = 0 if model.batch_first else 1
    with enabled(reproducible=True):
        assert torch.equal(model(x.narrow(axis, 2, 1))[0], model(x)[0].narrow(axis, 2, 1))


@pytest.mark.parametrize("autocast", [False, True])
def test_a_packed_sequence_does_not_depend_on_its_company(autocast):
    model, x = nn.LSTM(5, 4, 2, bidirectional=True), noise(6, 2, 5)

    with enabled(reproducible=True), torch.autocast("cpu", enabled=autocast):
        for lengths in [6], [6, 6], [6, 3]:
            y, state = model(nn.utils.rnn.pack_padded_sequence(x[:, : len(lengths)], lengths))
            for i, got in enumerate(nn.utils.rnn.unpack_sequence(y)):
                alone, own_state = model(x[: lengths[i], i])
                assert torch.equal(got, alone)
                assert all(map(torch.equal, [it[:, i] for it in state], own_state))


@pytest.mark.parametrize("proj_size", [0, 3])
def test_the_gradient_of_a_packed_sequence(proj_size):
    model = nn.LSTM(5, 4, 2, bidirectional=True, proj_size=proj_size)

    def function(x):
        packed = nn.utils.rnn.pack_padded_sequence(x, [2, 6, 4], enforce_sorted=False)
        y, state = copy.deepcopy(model).to(x.dtype)(packed)
        return torch.cat([it.flatten() for it in (y.data, *state)])

    args = [noise(6, 3, 5)]
    ours = with_gradients(function, args, forward=True, backward=True)
    assert_near(ours, with_gradients(function, converted(args, torch.float64)))


@pytest.mark.parametrize("equation", ["bij,bjd->bid", "aij, bjd", "...ij,...jd -> ...di"])
def test_padding_a_summed_axis_of_length_1_under_autocast(equation):
    a, b = noise(2, 4, 1), noise(2, 1, 6, seed=1)
    padded = F.pad(a, (0, 2)), F.pad(b, (0, 0, 0, 2))
    with enabled(reproducible=True), torch.autocast("cpu"):
        y = torch.einsum(equation, a, b)
        assert y.dtype == torch.bfloat16
        assert torch.equal(y, torch.einsum(equation, *padded))
        assert torch.einsum("bij,bjd->bijd", a, b).dtype == torch.float32


@pytest.mark.parametrize("proj_size", [0, 3])
def test_the_dtypes_of_an_lstm_under_autocast(proj_size):
    """These are the dtypes that PyTorch gives on a processor on which oneDNN has bfloat16."""
    model, x = nn.LSTM(5, 4, 2, proj_size=proj_size), noise(6, 2, 5)
    with enabled(reproducible=True), torch.autocast("cpu", torch.bfloat16):
        y, (hidden, cell) = model(x)
        assert torch.equal(model(x[3:], model(x[:3])[1])[0], y[3:])
    assert y.dtype == hidden.dtype == torch.bfloat16
    assert cell.dtype == (torch.float32 if proj_size else torch.bfloat16)
