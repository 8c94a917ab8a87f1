import numpy as np
import pytest
import torch
import torch.nn.functional as F

import halfulp
from configurations import random_frame, random_pad, random_pool
from exactness import assert_same_bits
from framework_calls import (
    SHAPE,
    converted,
    each_call,
    first,
    floating,
    gradient_args,
    in_dtype,
    present,
)
from halfulp import _native
from halfulp._ops import OPS
from halfulp.testing import _oracle as oracle
from samples import BFLOAT16, FLOAT16, channels_last, each_half, hurtful
from torch_support import to_numpy, to_torch


@each_half
@each_call
@pytest.mark.parametrize("layout", [np.asarray, channels_last])
def test_values_and_gradients(layout, op, args, dtype):
    rng, args = np.random.default_rng(0), in_dtype(args, dtype)
    x = layout(hurtful(rng, SHAPE, dtype, "special"))
    expected = getattr(oracle, op)(x, **args)
    dy = hurtful(rng, first(expected).shape, dtype, "normal")
    function, tensor_args = getattr(halfulp, op), converted(args, to_torch)
    assert_same_bits(to_numpy(function(to_torch(x), **tensor_args)), expected)

    leaf = to_torch(x).requires_grad_()
    others = {name: to_torch(args[name]).requires_grad_() for name in floating(args)}
    y = function(leaf, **tensor_args | others)
    assert_same_bits(to_numpy(y), expected)
    assert to_numpy(first(y)).strides == first(function(x, **args)).strides
    expected_dx = getattr(oracle.grad, op)(dy, x, **gradient_args(args))
    gradients = torch.autograd.grad(first(y), [leaf, *others.values()], to_torch(dy))
    assert_same_bits(to_numpy(gradients), present(expected_dx))
    dx = getattr(halfulp.grad, op)(to_torch(dy), leaf.detach(), **gradient_args(tensor_args))
    assert_same_bits(to_numpy(dx), expected_dx)


@each_call
def test_the_gradient_of_a_sum(op, args):
    x = hurtful(np.random.default_rng(0), SHAPE, BFLOAT16, "normal")
    leaf, args = torch.nn.Parameter(to_torch(x)), in_dtype(args, BFLOAT16)
    y = first(getattr(halfulp, op)(leaf, **converted(args, to_torch)))
    y.sum().backward()
    expected = getattr(oracle.grad, op)(np.ones(y.shape, x.dtype), x, **gradient_args(args))
    assert_same_bits(to_numpy(leaf.grad), first(expected))


def test_cast_and_its_gradient():
    x = torch.tensor([1.0], dtype=torch.bfloat16, requires_grad=True)
    y = halfulp.cast(x, torch.float64)
    y.backward(torch.tensor([3 + 2**-7 + 2**-30], dtype=torch.float64))
    assert (y.dtype, x.grad.item()) == (torch.float64, 3 + 2**-6)


def test_ops_without_a_gradient():
    x = torch.tensor([1.0, 2.0], dtype=torch.float16, requires_grad=True)
    assert halfulp.isclose(x, 2).tolist() == [False, True]
    assert halfulp.allclose(x, x.double()) is True
    identity = halfulp.eye(2, like=x)
    assert (identity.tolist(), identity.dtype, identity.requires_grad) == (
        [[1, 0], [0, 1]],
        x.dtype,
        False,
    )
    assert halfulp.eye(1, dtype=torch.bfloat16).dtype == BFLOAT16


def test_tensors_as_pytorch_makes_them():
    x = torch.arange(24.0).reshape(1, 4, 6)
    assert torch.equal(
        halfulp.max_pool2d(x, torch.Size([2, 3]), torch.tensor([1, 1])), F.max_pool2d(x, (2, 3), 1)
    )
    assert torch.equal(halfulp.pad(torch._neg_view(x), []), -x)
    assert halfulp.max_pool2d(x.to("meta"), 2).shape == (1, 2, 3)
    unaligned = torch.frombuffer(bytearray(b"\0" + x.numpy().tobytes()), dtype=x.dtype, offset=1)
    assert torch.equal(halfulp.pad(unaligned, []), x.flatten())
    with pytest.raises(TypeError, match=r"^lgamma: x must be a strided tensor"):
        halfulp.lgamma(x.to_sparse())
    with pytest.raises(TypeError, match=r"^isclose: y must be a PyTorch tensor like x"):
        halfulp.isclose(x, x.numpy())
    with pytest.raises(ValueError, match=r"^max_pool2d: grad_out must be on x's device, cpu"):
        halfulp.grad.max_pool2d(x.to("meta"), x, 1)
    escaped = []
    torch.vmap(lambda sample: escaped.append(sample) or sample)(x)
    with pytest.raises(TypeError, match=r"^lgamma: x must not be a tensor that has escaped"):
        halfulp.lgamma(*escaped)
    with pytest.raises(ValueError, match=r"^max_pool2d: stride"):
        halfulp.max_pool2d(x.requires_grad_(), 2, 0)


@each_call
def test_ops_can_be_traced_with_fake_tensors(op, args):
    from torch.fx.experimental.proxy_tensor import make_fx

    def step(x, tensors):
        y = first(getattr(halfulp, op)(x, **args | tensors))
        return y, torch.autograd.grad(y, x, y.detach())[0]

    x = to_torch(channels_last(hurtful(np.random.default_rng(0), SHAPE, FLOAT16, "normal")))
    tensors = {name: to_torch(it) for name, it in args.items() if isinstance(it, np.ndarray)}
    graph = make_fx(step, tracing_mode="fake")(x.requires_grad_(), tensors)
    ours = {f"halfulp.{name}.default" for name in OPS}
    assert sum(str(node.target) in ours for node in graph.graph.nodes) == 2
    assert_same_bits(to_numpy(graph(x, tensors)), to_numpy(step(x, tensors)))


def test_threads_follow_pytorch():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert _native.thread_count() == 3
    finally:
        torch.set_num_threads(before)


# PyTorch's own ops in float64, on values whose sums are exact in any order.


def assert_agrees(rng, op, shape, args, theirs):
    x = torch.from_numpy(rng.integers(-9, 10, shape).astype(np.float64)).requires_grad_()
    ours, expected = getattr(halfulp, op)(x, **args), theirs(x)
    if isinstance(ours, tuple):
        assert torch.equal(ours[1], expected[1]), (op, shape, args)
    ours, expected = first(ours), first(expected)
    dy = torch.from_numpy(rng.integers(-9, 10, ours.shape).astype(np.float64))
    pairs = [(ours, expected), [torch.autograd.grad(y, x, dy)[0] for y in (ours, expected)]]
    for a, b in pairs:
        # Only quotients round. Each library's sum of n is within 2n 2^-53 of their total size.
        terms = max(x.numel(), dy.numel()) // max(shape[0], 1) if "avg" in op else 0
        torch.testing.assert_close(a, b, rtol=0, atol=4 * terms * 2.0**-53 * 9 * terms)


def pytorch_pool(op, args):
    if "adaptive" in op:
        extra = {"return_indices": True} if "max" in op else {}
        return lambda x: getattr(F, op)(x, args["output_size"], **extra)
    kernel, stride, padding = args["kernel_size"], args["stride"] or [], args["padding"]
    if "max" in op:
        extra = {"dilation": args["dilation"], "return_indices": True}
    else:
        extra = {"count_include_pad": not args["exclusive"]}
        extra |= (
            {"divisor_override": args["divisor_override"]} if "divisor_override" in args else {}
        )
    return lambda x: getattr(F, op)(
        x, kernel, stride, padding, ceil_mode=args["ceil_mode"], **extra
    )


@pytest.mark.parametrize("kind", ["avg", "max"])
def test_pooling_agrees_with_pytorch(kind):
    rng = np.random.default_rng(len(kind))
    ran = 0
    for _ in range(300):
        op, shape, args = random_pool(rng, kind, 400)
        if args["data_format"].endswith("C"):
            continue
        if "kernel_size" in args:
            args["padding"] = [int(rng.integers(k // 2 + 1)) for k in args["kernel_size"]]
            if kind == "avg":
                args["dilation"] = 1
        if kind == "max":
            args["return_mask"] = True
        try:
            getattr(oracle, op)(np.zeros(shape), **args)
            pytorch_pool(op, args)(torch.zeros(shape))
        except (ValueError, RuntimeError, TypeError):
            continue  # One of the two has no such call.
        assert_agrees(rng, op, shape, args, pytorch_pool(op, args))
        ran += 1
    assert ran >= 90


def test_pad_and_frame_agree_with_pytorch():
    rng = np.random.default_rng(0)
    modes = set()
    for _ in range(400):
        op, shape, args = random_pad(rng, 400)
        crops = min(args["pad"]) < 0 and args["mode"] != "constant"
        if crops or "data_format" in args:
            continue
        try:
            F.pad(torch.zeros(shape), **args)
        except (NotImplementedError, RuntimeError):
            continue
        assert_agrees(rng, op, shape, args, lambda x, args=args: F.pad(x, **args))
        modes.add(args["mode"])
    assert modes == {"constant", "reflect", "replicate", "circular"}

    for _ in range(30):
        op, shape, args = random_frame(rng, 400)
        length, hop, axis = args.values()
        taps_at = axis + 1 if axis >= 0 else axis - 1
        assert_agrees(
            rng,
            op,
            shape,
            args,
            lambda x, a=(axis, length, hop), to=taps_at: x.unfold(*a).movedim(-1, to),
        )


def test_the_other_ops_agree_with_pytorch():
    rng = np.random.default_rng(0)
    mask = torch.from_numpy(rng.random((3, 1, 7)) < 0.5)
    assert_agrees(rng, "masked_select", (4, 7), {"mask": mask}, lambda x: x.masked_select(mask))
    x, y = torch.from_numpy(hurtful(rng, (2, 999), np.dtype(np.float64), "special"))
    for equal_nan in (False, True):
        assert torch.equal(
            halfulp.isclose(x, y, 0.5, 0.1, equal_nan), x.isclose(y, 0.5, 0.1, equal_nan)
        )
    assert torch.equal(halfulp.eye(3, 5, like=x), torch.eye(3, 5, dtype=x.dtype))
    assert torch.equal(halfulp.cast(x, "float32").nan_to_num(), x.float().nan_to_num())
    # Two C libraries may differ in the last bits, each within the bound that docs/ops.md states.
    torch.testing.assert_close(
        halfulp.lgamma(x), x.lgamma(), rtol=2**-47, atol=2**-47, equal_nan=True
    )
