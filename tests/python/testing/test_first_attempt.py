"""Kernels as their authors write them: `check` runs each, or says what to change."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

from halfulp.testing import Case, Reference, assert_correct, check

OPTIONS = {"dtype": "bfloat16", "level": "fp32", "layout": "contiguous", "grad": False}
ATTENTION = "scaled_dot_product_attention"
full = partial(pytest.param, marks=pytest.mark.full)


def softmax(x, dim=-1):
    return x.float().softmax(dim).to(x.dtype)


def rmsnorm(x, w, eps):
    wide = x.double()
    return (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt() * w).to(x.dtype)


def layernorm(x, weight, bias):
    wide = (it.double() for it in (weight, bias))
    return functional.layer_norm(x.double(), x.shape[-1:], *wide).to(x.dtype)


def attn(q, k, v, causal):
    wide = (it.double() for it in (q, k, v))
    return functional.scaled_dot_product_attention(*wide, is_causal=causal).to(q.dtype)


def pool(x, kernel_size, stride):
    return functional.avg_pool2d(x.float(), kernel_size, stride).to(x.dtype)


def product(a, b):
    return (a.float() @ b.float()).to(a.dtype)


def matrices_only(a, b):
    (_, _), (_, _) = a.shape, b.shape
    return product(a, b)


def tiles_only(a, b):
    assert a.ndim == b.ndim == 2
    assert all(n % 16 == 0 for n in (*a.shape, *b.shape)), "lengths must be multiples of 16"
    return product(a, b)


def into_out(out, input, weight, epsilon):
    out.copy_(rmsnorm(input, weight, epsilon))


def scaled(q, k, v, sm_scale, BLOCK=64):
    assert q.shape == k.shape == v.shape
    assert q.shape[-1] in (16, 32, 64)
    return (((q.double() @ k.double().mT) * sm_scale).softmax(-1) @ v.double()).to(q.dtype)


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(context, x, dim):
        return softmax(x, dim)


class WithoutContext(torch.autograd.Function):
    forward = staticmethod(softmax)
    setup_context = staticmethod(lambda context, inputs, output: None)


class Inherited(WithoutContext):
    pass


def linear(x, weight, bias=None):
    wide = (it if it is None else it.float() for it in (x, weight, bias))
    return functional.linear(*wide).to(x.dtype)


class RMSNorm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.variance_epsilon = torch.nn.Parameter(torch.ones(64)), 1e-6

    def forward(self, hidden_states):
        return rmsnorm(hidden_states, self.weight, self.variance_epsilon)


class Extension:
    """Like a function in C, it takes no keywords, and `inspect` cannot read it."""

    __signature__ = "unreadable"

    def __init__(self, function, doc=None):
        self.function, self.__doc__ = function, doc

    def __call__(self, *positional):
        return self.function(*positional)


BY_PYBIND = "f(arg0: torch.Tensor, arg1: at::Tensor, arg2: at::Tensor, arg3: bool) -> at::Tensor\n"


@pytest.mark.parametrize(
    ("op", "kernel", "note"),
    [
        ("softmax", lambda x: softmax(x), "every case has axis=-1 and dtype=None."),
        ("softmax", softmax, "every case has dtype=None."),
        ("softmax", partial(softmax, dim=0), "every case has axis=0 and"),
        ("softmax", torch.nn.Softmax(-1), "every case has axis=-1 and"),
        ("softmax", Softmax.apply, "every case has dtype=None."),
        ("softmax", Inherited.apply, "every case has dtype=None."),
        ("linear", lambda a, b: linear(a, b), "every case has no bias."),
        ("linear", lambda x, w, out=None: linear(x, w), "every case has no bias."),
        ("linear", lambda x, w, shift=None: linear(x, w, shift), "read so: shift as bias."),
        ("softmax", Extension(softmax), "every case has dtype=None."),
        ("softmax", lambda x: (softmax(x), 7), "returns more results than the op has"),
        ("softmax", lambda x, y: y.copy_(softmax(x)), "every case has axis=-1"),
        ("rms_norm", RMSNorm(), "every case has eps=1e-06."),
        ("layer_norm", layernorm, "every case has eps=1e-05."),
        full("avg_pool2d", pool, "padding=0, dilation=1, ceil_mode=False"),
        full(ATTENTION, attn, "no attn_mask, dropout_p=0.0, scale=None"),
        full(ATTENTION, Extension(attn, BY_PYBIND), "arg3 as is_causal"),
        full(ATTENTION, scaled, "ran in a form that it takes"),
        full("matmul", matrices_only, "(ValueError: not enough values to unpack"),
        full("matmul", tiles_only, "here (16, 16) and (16, 16)."),
    ],
)
def test_an_honest_kernel_passes_and_hears_what_was_left_out(op, kernel, note):
    report = assert_correct(op, kernel, **OPTIONS)
    assert report.forward.cases >= 8
    assert ", forward only" in str(report)
    assert note in " ".join(report.notes)


@pytest.mark.parametrize(
    ("op", "kernel"),
    [
        ("rms_norm", rmsnorm),
        ("rms_norm", into_out),
        ("softmax", lambda x, axis, dtype: x.float().softmax(axis).to(dtype or x.dtype)),
        full("matmul", torch.ops.aten.matmul),
        full("avg_pool2d", functional.avg_pool2d),
    ],
)
def test_a_kernel_that_takes_every_argument_gets_no_note(op, kernel):
    assert not assert_correct(op, kernel, **OPTIONS).notes


@pytest.mark.parametrize(
    ("op", "kernel"),
    [
        ("softmax", lambda x, dim: softmax(x)),
        ("rms_norm", lambda x, w, eps: rmsnorm(x, w, 1e-5)),
        ("rms_norm", lambda x, w, eps, out: out[..., 1:].copy_(rmsnorm(x, w, eps)[..., 1:])),
        ("layer_norm", lambda x, weight, bias: layernorm(x, weight, 0 * bias)),
        full(ATTENTION, lambda q, k, v, causal: attn(q, k, v, False)),
        full("matmul", lambda a, b: tiles_only(a[:, :16], b[:16])),
    ],
)
def test_every_argument_that_a_kernel_takes_is_tried(op, kernel):
    assert check(op, kernel, **OPTIONS).forward.verdict == "wrong"


@pytest.mark.full
def test_gradients_are_checked_in_the_forms_that_the_kernel_takes():
    def rows_of_16(x, w, eps, slope=1):
        assert x.ndim == 2
        assert x.shape[1] % 16 == 0
        assert x.is_contiguous()
        return rmsnorm(x, w.detach() + slope * (w - w.detach()), eps)

    options = {"dtype": "float16", "level": "fp32"}
    report = assert_correct("rms_norm", rows_of_16, **options)
    assert report.backward.cases >= 8
    assert 'passed at level "fp32", in part' in str(report)
    assert "refused arrays that are not contiguous" in str(report)
    failure = check("rms_norm", partial(rows_of_16, slope=2), **options).backward.failure
    assert failure.detail.endswith("for inputs[1]")
    assert [x.shape for x in failure.case.inputs] == [(1, 16), (16,)]


@pytest.mark.full
def test_a_refused_case_that_is_too_large_to_reshape_is_left_out():
    def whole_vectors(x):
        if x.shape[-1] % 16:
            raise ValueError("a row must be whole vectors")
        return x.float().softmax(-1).to(x.dtype)

    report = check("softmax", whole_vectors, dtype="float16", level="fp32", grad=False)
    assert report.passed, report
    assert any("(65600, 2)" in it and "left out" in it for it in report.notes)


def crashes_on_many_rows(x):
    if x.shape[-1] % 2:
        raise ValueError("a row must be pairs")
    if len(x) > 65535:
        raise RuntimeError("invalid configuration argument")
    return softmax(x)


def crashes_on_batches(a, b):
    if a.shape[:-2].numel() > 1:
        raise RuntimeError("illegal memory access")
    return product(a, b)


def asserts_on_the_values_of_long_rows(x):
    assert x.shape[-1] < 1000 or (x == 1).all()
    return softmax(x)


@pytest.mark.parametrize(
    ("op", "kernel", "cause"),
    [
        full("softmax", crashes_on_many_rows, "raises RuntimeError"),
        ("matmul", crashes_on_batches, "raises RuntimeError"),
        ("softmax", asserts_on_the_values_of_long_rows, "raises AssertionError"),
    ],
)
def test_a_crash_does_not_pass_for_a_limit(op, kernel, cause):
    assert cause in check(op, kernel, **OPTIONS).forward.failure.cause


def test_a_gradient_must_take_what_its_kernel_takes():
    def of_matrices(dy, x, w):
        return product(dy, w), torch.mm(dy.float().t(), x.float()).to(x.dtype)

    report = check("linear", lambda x, w: linear(x, w), **OPTIONS | {"grad": of_matrices})
    assert "raises RuntimeError" in report.backward.failure.cause


def test_each_limit_has_a_note():
    def kernel(x, dim):
        assert dim == -1, "last axis"
        assert x.shape[-1] < 1000, "short rows"
        return softmax(x)

    notes = " ".join(assert_correct("softmax", kernel, **OPTIONS).notes)
    assert "last axis" in notes
    assert "short rows" in notes


def test_no_case_is_reshaped_out_of_only():
    def square(x, kernel_size, stride):
        assert isinstance(kernel_size, int)
        return pool(x, kernel_size, stride)

    report = check("avg_pool2d", square, **OPTIONS, only={"kernel_size": [[2, 3]]})
    assert "no case ran" in str(report)


def test_a_note_says_what_a_kernel_did_not_get():
    x = np.ones((2, 3), "bfloat16")
    report = check("softmax", lambda x: softmax(x), **OPTIONS, cases=[Case([x], {"axis": 0})])
    assert report.notes == ("fn does not take axis, which a case gives.",)
    report = check("linear", lambda x, w: linear(x, w), **OPTIONS, cases=[Case([x, x, x[0, :2]])])
    assert report.notes == ("fn does not take bias, which a case gives.",)
    report = check("softmax", softmax, **OPTIONS | {"grad": lambda dy, y, dim: dy * y})
    assert "The parameters of grad were read so: y as x." in report.notes


def test_a_method_in_c_takes_its_array_first():
    options = OPTIONS | {"only": {"axis": [-1]}}
    assert check("softmax", torch.Tensor.softmax, **options).forward.verdict != "wrong"


def test_a_gradient_function_is_read_too():
    def backward(dy, x, dim):
        y = x.double().softmax(dim)
        return (y * (dy - (dy * y).sum(dim, keepdim=True))).to(x.dtype)

    assert assert_correct("softmax", softmax, **OPTIONS | {"grad": backward}).backward.cases >= 8


def test_a_module_keeps_its_own_weights():
    module = RMSNorm()
    assert assert_correct("rms_norm", module, **OPTIONS | {"grad": True}).backward.cases >= 8
    assert (module.weight.shape, module.weight.grad) == ((64,), None)


def test_only_says_what_is_built_in():
    def kernel(x, w):
        return rmsnorm(x, w, 1e-2)

    assert "another value built in, give it as in only=" in str(
        check("rms_norm", kernel, **OPTIONS)
    )
    assert not assert_correct("rms_norm", kernel, **OPTIONS, only={"eps": [1e-2]}).notes


def asserts_its_result(x):
    result = x.exp() / x.exp().sum(-1, keepdim=True)
    assert result.isfinite().all()
    return softmax(x)


def reads_past_the_end(x):
    x.flatten()[(x.numel() + 15) // 16 * 16 - 1]
    return softmax(x)


def refuses_everything(x):
    raise AssertionError("needs a GPU")


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda x: x.float().softmax(-1), "round its result yourself"),
        (lambda x: None, "a parameter named `out`"),
        (lambda x: x.copy_(softmax(x)), "give it a copy"),
        (lambda x: x.astype("float32"), "name their framework="),
        (asserts_its_result, "raises AssertionError"),
        (reads_past_the_end, "raises IndexError"),
        (refuses_everything, "(AssertionError: needs a GPU). Such cases were left out."),
    ],
)
def test_a_failure_says_what_to_change(kernel, message):
    report = check("softmax", kernel, **OPTIONS)
    assert not report
    assert message in str(report)


@pytest.mark.parametrize(
    ("op", "kernel", "options", "message"),
    [
        ("softmax", lambda x, BLOCK: x, {}, r"functools.partial\(fn, BLOCK=...\)"),
        ("avg_pool2d", lambda x: x, {}, r"only=\{'kernel_size': \[...\]\}"),
        ("softmax", lambda x: x, {"only": {"axis": [0, 1]}}, "the one value that it has built in"),
        ("matmul", lambda a: a, {}, "every case has no b"),
        ("rmsnorm", rmsnorm, {}, "did you mean rms_norm"),
        ("attention", attn, {}, f"did you mean {ATTENTION}"),
        (softmax, softmax, {}, r"inside Reference\(...\)"),
        (Reference(np.matmul), product, {}, r"shapes=\[\[\(3, 7\), \(7,\)\]\] for two"),
        (Reference(lambda x: (x, x)), abs, {}, "one array, not a tuple"),
    ],
)
def test_wrong_use_says_what_to_change(op, kernel, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check(op, kernel, **OPTIONS | options)


def without_last_term(a, b):
    return product(a[..., :-1], b[:-1] if b.ndim == 1 else b[..., :-1, :])


@pytest.mark.parametrize(
    "op", [Reference(np.matmul, shapes=[[(5, 300), (300, 4)]]), full("matmul")], ids=str
)
def test_a_product_shrinks_along_its_inner_axis(op):
    case = check(op, without_last_term, **OPTIONS).forward.failure.case
    assert [x.size for x in case.inputs] == [1, 1]


def test_a_loss_shrinks_with_its_classes():
    def doubled(logits, labels):
        return (2 * functional.cross_entropy(logits.float(), labels)).to(logits.dtype)

    x, target = check("cross_entropy", doubled, **OPTIONS).forward.failure.case.inputs
    assert (x.size, target.size) == (2, 1)


def swiglu(gate, up):
    return (functional.silu(gate.float()) * up).to(gate.dtype)


def test_a_reference_in_pytorch_gives_the_gradients_and_keeps_its_precision():
    reference = Reference(swiglu, shapes=[[(3, 37), (3, 37)]])
    options = OPTIONS | {"grad": True}
    report = assert_correct(reference, swiglu, **options)
    assert (report.backward.cases > 0, report.notes) == (True, ())
    in_half = check(reference, lambda gate, up: functional.silu(gate) * up, **options)
    assert in_half.forward.verdict == in_half.backward.verdict == "wrong"
    # In float32, this reference would give zeros.
    tiny = Reference(lambda x: (x.float() * 2**-30 + 1 - 1) * 2**30, grad=False, domain=(1, 2))
    assert_correct(tiny, lambda x, out: out.copy_(x), dtype="float16")


def test_a_reference_in_pytorch_allows_what_its_own_steps_lose_in_float32():
    reference = Reference(torch.tanh, domain=(-12, 12))
    options = OPTIONS | {"grad": True}
    assert_correct(reference, lambda x: x.float().tanh().to(x.dtype), **options)
    assert check(reference, torch.tanh, **options).backward.verdict == "wrong"


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu():
    with pytest.raises(ValueError, match=r"finds no GPU.*device='cpu'"):
        check("softmax", softmax, **OPTIONS, device="cuda")


def gelu(x):
    wide = x.float()
    return (0.5 * wide * (1 + torch.erf(wide * 0.5**0.5))).to(x.dtype)


def silu(x):
    wide = x.float()
    return (wide * wide.sigmoid()).to(x.dtype)


@pytest.mark.parametrize("fn", [gelu, silu])
def test_autograd_may_multiply_dy_into_each_term_of_a_gated_function(fn):
    x, dy = np.array([[0, -1.2734375, -2], [-np.inf, 2.79e38, np.inf]], "bfloat16")
    options = OPTIONS | {"grad": True}
    assert_correct(fn.__name__, fn, **options, cases=[Case([x], grad_out=dy)])


def plain_loss(logits, labels):
    rows, _ = logits.shape
    wide = logits.float()
    return (wide.logsumexp(-1) - wide[torch.arange(rows), labels]).mean().to(logits.dtype)


def image_group_norm(x, num_groups, weight, bias, eps):
    _, _, _, _ = x.shape
    wide = (it.double() for it in (weight, bias))
    return functional.group_norm(x.double().contiguous(), num_groups, *wide, eps).to(x.dtype)


def var_of_one_axis(x, dim):
    wide = x.double()
    squares = (wide - wide.mean(dim, keepdim=True)).square()
    return (squares.sum(dim) / (x.shape[dim] - 1)).to(x.dtype)


def llama_norm(x, weight, eps):
    wide = x.float()
    return weight * (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype)


def boolean_attention(q, k, v, mask=None):
    wide = (it.double() for it in (q, k, v))
    return functional.scaled_dot_product_attention(*wide, mask if mask is None else ~~mask).to(q)


@pytest.mark.parametrize(
    ("op", "fn", "note"),
    [
        ("cross_entropy", plain_loss, "No row is ignored"),
        ("group_norm", image_group_norm, "ran in a form that it takes"),
        ("var", var_of_one_axis, "ran in a form that it takes"),
        ("rms_norm", llama_norm, "made the result float32"),
        (ATTENTION, boolean_attention, "bfloat16 and bfloat16"),
    ],
)
def test_a_textbook_kernel_passes_with_a_note(op, fn, note):
    report = assert_correct(op, fn, **OPTIONS | {"level": "mixed"})
    assert note in " ".join(report.notes)


def test_faults_that_only_a_very_long_row_shows():
    def first_blocks_maximum(x):
        exp = (x.float() - x[..., :1024].amax(-1, keepdim=True)).exp()
        return (exp / exp.sum(-1, keepdim=True)).to(x.dtype)

    def first_blocks_sum(x):
        return x[..., :4096].float().sum(-1).to(x.dtype)

    assert not check("softmax", first_blocks_maximum, **OPTIONS).passed
    assert not check("sum", first_blocks_sum, **OPTIONS, only={"axis": [-1]}).passed
