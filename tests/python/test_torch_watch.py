"""`halfulp.torch.watch`: what it finds, where it says that is, and that it changes nothing."""

import contextlib
import json
import math
import threading
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import _get_current_dispatch_mode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import halfulp
import halfulp.torch
from halfulp.testing._watch import sample
from halfulp.torch import watch


def normal(*shape, dtype=torch.bfloat16, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape))).to(dtype)


def find(report, op, result=""):
    (found,) = (it for it in report.findings if (it.op, it.result) == (op, result))
    return found


def test_the_count_of_misrounded_elements_is_the_true_one():
    weight, dy = normal(7, 33).requires_grad_(), normal(90, 33)
    ids = torch.arange(90) % 7
    with watch() as report:
        functional.embedding(ids, weight).backward(dy)
    exact = halfulp.grad.embedding(dy, ids, weight.detach())
    found = find(report, "embedding_dense_backward")
    assert (found.verdict, found.direction, found.elements) == ("wrong", "backward", 7 * 33)
    assert found.misrounded == (weight.grad != exact).sum() > 0
    assert found is report.findings[0]
    assert found.got in weight.grad.flatten().tolist()


def test_halfulps_own_ops_are_listed_as_such():
    x = normal(3, 5)
    with halfulp.torch.enabled(), watch() as report:
        x.softmax(-1)
    assert not report.findings
    assert [it.reason for it in report.not_judged] == ["it is halfulp's, which rounds once"]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(16), nn.Linear(16, 16)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)

    def forward(self, x):
        y = self.linear(self.norm(x))
        y = functional.dropout(y, 0.1, self.training).mul_(1.7)
        return nn.GELU()(y + self.attention(x, x, x, need_weights=False)[0])


class Model(nn.Module):
    def __init__(self, recomputes=None):
        super().__init__()
        torch.manual_seed(0)
        self.blocks, self.recomputes = nn.ModuleList([Block(), Block()]), recomputes

    def forward(self, x):
        for block in self.blocks:
            is_plain = self.recomputes is None
            x = block(x) if is_plain else checkpoint(block, x, use_reentrant=self.recomputes)
        return x


def step(model, x):
    """All that a training step leaves behind."""
    torch.manual_seed(1)
    np.random.seed(1)
    x = x.clone().requires_grad_(torch.is_grad_enabled())
    y = model(x)
    if y.requires_grad:
        y.float().square().mean().backward()
        torch.optim.AdamW(model.parameters(), eps=1e-3, foreach=True).step()
    return [y, x.grad, *model.parameters(), torch.get_rng_state(), torch.tensor(np.random.rand())]


def assert_same_bits(first, second):
    for a, b in zip(first, second, strict=True):
        assert a is b or (a.dtype == b.dtype and a.stride() == b.stride() and torch.equal(a, b))


@contextlib.contextmanager
def both(*managers):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(it()) for it in managers]


def autocast():
    return torch.autocast("cpu", torch.bfloat16)


@pytest.mark.parametrize(
    ("recomputes", "dtype", "modes"),
    [
        (None, torch.bfloat16, []),
        (True, torch.bfloat16, []),
        (False, torch.float16, []),
        (None, torch.float32, [autocast]),
        (None, torch.bfloat16, [torch.inference_mode]),
        (None, torch.float32, [torch.inference_mode, autocast]),
    ],
)
def test_it_changes_nothing_and_names_each_module(recomputes, dtype, modes):
    x = normal(2, 9, 16, dtype=dtype)
    plain, watched = (Model(recomputes).to(dtype) for _ in range(2))
    with both(*modes):
        expected = step(plain, x)
    with both(*modes), watch() as report:
        assert_same_bits(step(watched, x), expected)
    assert {it.reason for it in report.not_judged} == {"it draws random numbers"}

    places = {(it.module, it.op, it.direction) for it in report.findings}
    assert {("blocks.1.linear", "addmm", "forward"), ("blocks.0", "mul_", "forward")} <= places
    assert ("blocks.1.GELU", "gelu", "forward") in places
    if torch.inference_mode not in modes:
        assert ("blocks.0.norm", "native_layer_norm_backward", "backward") in places
        assert ("blocks.1.linear", "mm", "backward") in places
        assert ("", "_foreach_lerp_", "forward") in places
    line = Block.forward.__code__.co_firstlineno + 1
    assert {it.line for it in report.findings if "norm" in it.op} == {f"{__file__}:{line}"}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_fused_layers_keep_their_path_and_their_autocast(mode):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    x = normal(2, 5, 16, dtype=torch.float32)

    def run():
        with mode():
            fused = layer(x)
            with autocast():
                return fused, torch.linalg.matrix_power(x[0, :, :5], 3), torch.inner(x, x)

    expected = run()
    with watch() as report:
        assert_same_bits(run(), expected)
    assert "_transformer_encoder_layer_fwd, since there is no rule for it (1 call" in str(report)


def test_an_op_that_overwrites_its_inputs_is_judged_on_their_old_values():
    x, y = normal(5000), normal(5000, seed=1)
    with watch() as report:
        x.mul_(x)
        torch.add(x, y, out=y)
        x.untyped_storage().resize_(0)
    assert [it.verdict for it in report.findings] == ["rounded"] * 2


def test_other_modes_do_not_see_the_judging():
    x = normal(2, 3, 8, 8)
    with FlopCounterMode(display=False) as alone:
        functional.avg_pool2d(x @ x, 2)
    with watch() as outer, FlopCounterMode(display=False) as counter, watch() as inner:
        functional.avg_pool2d(x @ x, 2)
    assert counter.get_total_flops() == alone.get_total_flops()
    for report in (outer, inner):
        assert sorted((it.op, it.calls) for it in report.findings) == [
            ("avg_pool2d", 1),
            ("bmm", 1),
        ]


def test_each_thread_that_enters_is_watched_and_no_other():
    watcher, x, barrier = watch(), normal(40), threading.Barrier(3)

    def work(is_watched):
        with watcher if is_watched else contextlib.nullcontext():
            barrier.wait()
            for _ in range(20):
                (x.clone().requires_grad_() * x).backward(x)
            barrier.wait()

    threads = [threading.Thread(target=work, args=[it]) for it in (True, True, False)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    calls = {it.direction: it.calls for it in watcher.report.findings}
    assert calls == {"forward": 40, "backward": 40}


def test_an_error_passes_through_and_ends_the_watch():
    x = normal(2, 3)
    with pytest.raises(RuntimeError, match="cannot be multiplied"), watch() as report:
        x @ x
    with pytest.raises(RuntimeError, match="same number of elements"), watch():
        torch._foreach_add([x], [1.0, 2.0])
    x * 3
    assert str(report).startswith("No op was judged.")


def test_the_mode_outlives_its_place_on_the_stack():
    """PyTorch 2.9 would write to a mode that it had freed."""
    watching = watch()
    with watching:
        mode = weakref.ref(_get_current_dispatch_mode())
    assert mode() is not None


def test_a_compiled_function_stays_compiled():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return lambda x: [x * 5]

    compiled, x = torch.compile(lambda x: x * 3, backend=backend), normal(4)
    with watch() as report:
        y = compiled(x)
    assert torch.equal(y, x * 5)
    assert (len(graphs), find(report, "mul").calls) == (1, 1)


def test_the_first_overflow_nan_and_flush_are_found_in_large_tensors():
    x, small = (torch.ones(300, 1000, dtype=torch.float16) for _ in range(2))
    x[123, 457], small[77, 5] = 300, 2**-13
    with watch() as report:
        x.clone().fill_(-math.inf) + x  # Its exact value is infinite too.
        x - x  # Its exact value is zero too.
        x * x
        x.pow(3)
        small * small
        torch.logit(x)
    found = [(it.op, it.kind, it.cause, it.exact) for it in report.anomalies]
    assert found == [
        ("mul", "overflow", "range", 90000),
        ("mul", "flush to zero", "range", 2**-26),
        ("logit", "overflow", None, None),
    ]
    assert "First overflow: inf for an exact 9e+04, which float16 cannot hold" in str(report)


@pytest.mark.parametrize(
    "overflow",
    [
        lambda x: x.sinh_(),
        lambda x: torch.sinh(x, out=torch.full_like(x, math.nan)),
        lambda x: torch._foreach_sinh_([x * math.inf, x]),
        lambda x: x.norm(3),
        lambda x: x.index_put_((x > 0,), x.clone(), accumulate=True),
    ],
)
def test_an_overflow_is_found_in_a_call_that_is_not_judged(overflow):
    x = torch.full((9,), 6e4, dtype=torch.float16)
    with watch() as report:
        overflow(x)
    assert [(it.kind, it.cause) for it in report.anomalies] == [("overflow", None)]


def test_a_right_call_that_no_rule_describes_is_not_called_wrong():
    x, y, z = normal(40), normal(40, seed=1), normal(40, dtype=torch.complex64) * (1 + 2j)
    with watch() as report:
        z.norm()
        torch.mul(x, y, out=torch.empty(40))
        torch._foreach_add_([x, y], [y, x])
        x.new_empty(3, 0).mean(1)
    assert not report.findings
    assert not report.anomalies
    assert {it.reason for it in report.not_judged} == {
        "an input is complex",
        "its out= has another dtype",
        "one of its steps reads what another writes",
        "an input is empty",
    }


def test_an_overload_with_other_arguments_is_judged_under_inference_mode():
    x = normal(1, 2, 4, 4, dtype=torch.float32)
    with torch.inference_mode(), watch() as report:
        x.var(unbiased=False)
        functional.interpolate(x, scale_factor=2, mode="bilinear")
    verdicts = {it.op: it.verdict in ("rounded", "fp32") for it in report.findings}
    assert verdicts == {"var": True, "upsample_bilinear2d": True}


def test_subclasses_that_do_not_dispatch_are_plain_tensors():
    x = normal(2, 3, dtype=torch.float32)
    with watch() as report:
        nn.LazyLinear(2)(x)
        x.as_subclass(type("Image", (torch.Tensor,), {})) * 3
    assert {it.op for it in report.findings} == {"addmm", "mul"}


def test_an_overflow_that_the_kernel_could_have_avoided():
    weight = torch.zeros(1, 1, dtype=torch.float16, requires_grad=True)
    dy = torch.tensor([[60000], [60000], [-60000]], dtype=torch.float16)
    with watch() as report:
        functional.embedding(torch.zeros(3, dtype=torch.long), weight).backward(dy)
    (found,) = report.anomalies
    assert (found.kind, found.cause, found.got, found.exact) == (
        "overflow",
        "kernel",
        math.inf,
        6e4,
    )
    assert report.findings[0].verdict == "wrong"


def test_what_cannot_be_judged_is_listed(monkeypatch):
    monkeypatch.setattr(sample, "MOST_ELEMENTS", 1000)
    x = normal(40, 40)
    with watch() as report:
        torch.atan(x), x.double() * 2, x.sum(), x.to_sparse() * 2, x.relu().t().contiguous()
    reasons = {it.op: it.reason for it in report.not_judged if it.reason != "a tensor is not dense"}
    assert reasons == {
        "atan": "there is no rule for it",
        "mul": "its result is float64",
        "sum": "one result reads over 4 million numbers",
    }
    assert not report.findings


def test_a_long_run_adds_to_the_same_findings_and_samples_elsewhere():
    x = normal(100, 1000).abs() + 1
    with watch() as report:
        for _ in range(3):
            x * x
    assert (len(report.findings), report.findings[0].calls) == (1, 3)
    assert report.findings[0].elements <= 3 * sample.ELEMENTS
    assert len({str(sample.Sample(x, turn).slices) for turn in range(3)}) == 3
    assert [sample.Sample(x, 0).positions(i)[-1] for i in range(2)] == [99, 999]


def test_the_files(tmp_path):
    model = nn.Sequential()
    model.add_module("<b>\x1b[2J", nn.Linear(3, 3, dtype=torch.float16))
    with watch() as report:
        model(normal(2, 3, dtype=torch.float16)).mul(6e4).mul(6e4)
    report.save(tmp_path / "a.json")
    report.save(str(tmp_path / "a.html"))
    stored = json.loads((tmp_path / "a.json").read_text(), parse_constant=pytest.fail)
    assert stored["format_version"] == 1
    assert "<b>\x1b[2J" in [it["module"] for it in stored["findings"]]
    assert stored["anomalies"][0]["got"].endswith("inf")
    assert r"<b>\x1b[2J" in str(report)
    assert r"&lt;b&gt;\x1b[2J" in (tmp_path / "a.html").read_text()
    with pytest.raises(ValueError, match=r"must end in .json or .html; got '.*a.txt'"):
        report.save(tmp_path / "a.txt")


def test_a_model_that_runs_by_another_method_keeps_its_paths():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.neck = nn.Sequential(nn.Linear(4, 4)), nn.Linear(4, 4)
            self.head = nn.Linear(4, 4)

        def training_step(self, x):
            return self.head(self.neck(self.body(x)))

    model = Model().bfloat16()
    with watch() as report:
        model.training_step(normal(2, 4))
    assert {it.module for it in report.findings if it.op == "addmm"} == {"body.0", "neck", "head"}
