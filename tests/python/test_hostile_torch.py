"""PyTorch tensors whose memory does not simply hold their values: none is silently misread."""

import functools
import re
import warnings

import numpy as np
import pytest
import torch
import torch._dynamo  # PyTorch would load it during a call, past the caps on time and memory.
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor

import halfulp.torch  # noqa: F401  Nor may the bridge be loaded during a call.
import hostile
from framework_calls import first
from samples import BFLOAT16

# PyTorch's dispatcher raises these, and so does reading the answer of allclose.
PYTORCHS_REFUSALS = r"halfulp(::|\.\w+\.default)|on one device|_local_scalar_dense"


class Subclass(torch.Tensor):
    pass


def unaligned(t):
    data = bytearray(b"\0" + t.numpy().tobytes())
    return torch.frombuffer(data, dtype=t.dtype, offset=1).view(t.shape)


def freed(t):
    """As a sharded parameter is between its uses."""
    t = t.clone()
    t.untyped_storage().resize_(0)
    return t


def shrunk(t, share=0.9):
    """A view at an offset, into a storage that no longer reaches its end."""
    whole = torch.cat([t.flatten()] * 2)
    view = whole[t.numel() :].view(t.shape)
    whole.untyped_storage().resize_(int(whole.nbytes * share))
    return view


def inference(t):
    with torch.inference_mode():
        return t.clone()


# These hold the values of the tensor that they are made from, and PyTorch itself can read them.
READABLE = {
    "a subclass": lambda t: t.as_subclass(Subclass),
    "a parameter": lambda t: torch.nn.Parameter(t, t.is_floating_point()),
    "lazily negated": lambda t: torch._neg_view(-t) if t.dtype != torch.bool else t,
    "unaligned": unaligned,
    "an inference tensor": inference,
}
# These hold them in some other way.
ENCODED = {
    "sparse": lambda t: t.to_sparse(),
    "sparse by rows": lambda t: t.to_sparse_csr() if t.ndim == 2 else t.to_sparse(1),
    "oneDNN's": lambda t: t.to_mkldnn() if t.is_floating_point() else t,
    "nested": lambda t: torch.nested.as_nested_tensor([t]),
    "a wrapper": lambda t: TwoTensor(t, t.clone()),
    "functional": torch._to_functional_tensor,
}
# These have no values to read.
UNREADABLE = {
    "freed": freed,
    "shrunk": shrunk,
    "a view of a freed storage": lambda t: shrunk(t, 0),
    "masked": lambda t: torch.masked.masked_tensor(t, torch.zeros(t.shape, dtype=torch.bool)),
    "quantized": lambda t: torch.quantize_per_tensor(t.float(), 0.1, 0, torch.qint8),
    "complex": lambda t: t.to(torch.complex64).conj(),
    "of rank 9": lambda t: t[(None,) * (9 - t.ndim)],
}


def each_kind(kinds):
    quick = ("a subclass", "lazily negated", "unaligned", "sparse", "a wrapper", "shrunk", "masked")
    cases = [pytest.param(kind, marks=[] if kind in quick else pytest.mark.full) for kind in kinds]
    return pytest.mark.parametrize("kind", cases)


def as_numpy(result):
    if isinstance(result, tuple):
        return tuple(map(as_numpy, result))
    if not isinstance(result, torch.Tensor):
        return result
    if torch._is_functional_tensor(result):
        result = torch._from_functional_tensor(result)
    plain = result.a if isinstance(result, TwoTensor) else result.detach()
    return (
        plain.float().numpy().astype(BFLOAT16) if plain.dtype == torch.bfloat16 else plain.numpy()
    )


def faults(change, judge):
    """Changes each array of each op in turn, and has every result but a refusal judged."""

    def trial(op, args, name):
        warnings.simplefilter("ignore")  # Of PyTorch's prototypes.
        tensors = {n: torch.from_numpy(a) for n, a in args.items() if isinstance(a, np.ndarray)}
        changed = args | tensors | {name: change(tensors[name])}
        try:
            result = hostile.outcome(op, changed)
        except (TypeError, ValueError, RuntimeError) as error:
            if not re.search(rf"^{op}: |reaches past the|{PYTORCHS_REFUSALS}", str(error)):
                raise
            result = error
        if change in READABLE.values() or not isinstance(result, Exception):
            judge(result, op, args, name)

    return hostile.faults(
        (f"{op} with {name}", functools.partial(trial, op, args, name))
        for op, args in hostile.valid_calls([2])
        for name in args
        if isinstance(args[name], np.ndarray)
    )


def assert_right(result, op, args, _):
    assert not isinstance(result, Exception), result
    hostile.assert_right(as_numpy(result), op, args)


@each_kind(READABLE)
def test_a_readable_tensor_is_read(kind):
    assert not faults(READABLE[kind], assert_right)


@each_kind(ENCODED)
def test_an_encoded_tensor_is_read_or_refused(kind):
    assert not faults(ENCODED[kind], assert_right)


@each_kind(UNREADABLE)
def test_an_unreadable_tensor_is_refused(kind):
    def judge(result, op, args, name):
        assert not hostile.is_read(op, args, name), "it was read"
        assert_right(result, op, args, name)

    assert not faults(UNREADABLE[kind], judge)


def test_a_lazy_zero_is_read_as_zeros_or_refused():
    def judge(result, op, args, name):
        assert_right(result, op, args | {name: np.zeros_like(args[name])}, name)

    assert not faults(lambda t: torch._efficientzerotensor(t.shape, dtype=t.dtype), judge)


@pytest.mark.parametrize(
    "change",
    [lambda t: t.to("meta"), FakeTensorMode(allow_non_fake_inputs=True).from_tensor],
    ids=["meta", "fake"],
)
def test_a_tensor_without_data_gives_no_values(change):
    def judge(result, op, args, name):
        # One factor's gradient does not read that factor itself, but the other's does.
        results = (
            result if op.startswith("grad.") and isinstance(result, tuple) else [first(result)]
        )
        if hostile.is_read(op, args, name):
            devices = [it.untyped_storage().device.type for it in results if it is not None]
            assert "meta" in devices, "it gave values"

    assert not faults(change, judge)
