"""The dispatch mode, which sees each of PyTorch's ops after autograd and autocast."""

import math
import threading
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from ..._backends.torch.internals import hide_from_dynamo
from .._float_mode import default_mode, is_flushing
from .._oracle.formats import dtype_name
from .._text import describe_error
from .judge import Mishap, judge
from .report import WatchReport
from .rules import Call, is_exact
from .sample import DTYPES, NotJudgedError, require
from .schema import Op, describe, has_kernel, tensors_in
from .sites import Site, Sites

_C: Any = torch._C
# Below autograd, these devices cannot slice a tensor, so it goes to the CPU whole.
_WITHOUT_VIEWS = ("lazy", "xla")


class Watch:
    """Each `with` block adds the ops of its thread to one report, which it gives."""

    def __init__(self) -> None:
        self.report = WatchReport()
        self._sites = Sites(self.report._modules)
        # By thread. PyTorch 2.9 corrupts memory when it pops a mode that nothing else holds.
        self._modes: dict[int, _Mode] = {}

    def __enter__(self) -> WatchReport:
        self._sites.skip_earlier_nodes()
        mode = self._modes.setdefault(threading.get_ident(), _Mode(self.report, self._sites))
        # The mode's own `with` sets global flags, which threads could leave set for ever.
        _C._push_on_torch_dispatch_stack(mode)
        return self.report

    def __exit__(self, *exception: object) -> None:
        _C._pop_torch_dispatch_stack(None)


def _dispatches(kind: Any) -> bool:
    """Other subclasses, such as a lazy module's parameters, are plain tensors at this level."""
    return kind.__torch_dispatch__ is not _C._disabled_torch_dispatch_impl


def _is_plain(x: torch.Tensor) -> bool:
    is_dense = x.layout is torch.strided and not (x.is_nested or x.is_quantized or x.is_meta)
    return is_dense and not _dispatches(type(x))


class _Mode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, report: WatchReport, sites: Sites) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.report, self.sites, self.owner = report, sites, threading.get_ident()
        # By thread, whether autocast is on inside the composite op that it is running.
        self._autocasts: dict[int, bool] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise a compiled function would run eagerly, with other results."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch's own way to hide a mode imports the whole compiler."""
        return False

    @hide_from_dynamo
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(map(_dispatches, types)):
            return NotImplemented  # The subclass goes first, and its inner ops then come here.
        site = self.sites.note_node(self.owner)
        if not isinstance(func, torch._ops.OpOverload):
            self.report._skip(
                site or self.sites.current(self.owner), func.name(), "it runs a graph"
            )
            return func(*args, **kwargs)
        op = describe(func)
        if op.only_moves:
            return func(*args, **kwargs)
        inputs = tensors_in([*args, *kwargs.values()])
        are_plain = all(map(_is_plain, inputs))
        if op.is_composite and inputs and are_plain:
            return self._run(func, op, inputs, args, kwargs, opens=True)

        calls = [(i, it) for i, it in enumerate(op.calls(args, kwargs)) if not is_exact(it)]
        if op.written and op.is_pytorchs and are_plain:
            with _C._DisableTorchDispatch(), _C.DisableTorchFunction():
                for _, call in calls:
                    op.keep_inputs(call)
        # No op that has a rule is made of steps that autocast could change.
        if op.rule:
            results = func(*args, **kwargs)
        else:
            results = self._run(func, op, inputs, args, kwargs, opens=False)
        returned = args[0] if results is None and op.is_foreach else results
        returned = returned if isinstance(returned, list | tuple) else [returned]
        excuse = op.excuse_for(args)
        for i, call in calls:
            call.results = returned[i : i + 1] if op.is_foreach else returned
            floating = [x for x in tensors_in(call.results) if _is_inexact(x)]
            if floating:
                site = site or self.sites.current(self.owner)
                self._examine(site, op, call, floating, are_plain, excuse)
        return results

    def _run(
        self, func: Any, op: Op, inputs: list[torch.Tensor], args: Any, kwargs: Any, opens: bool
    ) -> Any:
        """Runs an op as it would run without a mode.

        Under `inference_mode`, a composite op such as `linear` arrives whole. To see its steps,
        this `opens` it. PyTorch turns autocast off inside a mode, although the steps of an op for
        which autocast has no policy are subject to it, so this turns it on again.
        """
        device = next((x.device.type for x in inputs if not x.is_cpu), "cpu")
        key, thread = _C._dispatch_key_for_device(device), threading.get_ident()
        if (outer := self._autocasts.get(thread)) is None:
            with _C._RestorePythonTLSSnapshot():
                autocasts = _C._is_any_autocast_enabled() and torch.is_autocast_enabled(device)
        else:
            autocasts = outer
        autocasts = autocasts and not has_kernel(op.qualified, f"Autocast{key}")
        if autocasts:
            torch.set_autocast_enabled(device, True)
        if opens:
            self._autocasts[thread] = autocasts
            _C._push_on_torch_dispatch_stack(self)
        try:
            if not opens:
                return func(*args, **kwargs)
            if has_kernel(op.qualified, key):  # The drop-in's hooks are such kernels.
                return func.redispatch(
                    _C.DispatchKeySet(_C._dispatch_key_parse(key)), *args, **kwargs
                )
            return func._op_dk(_C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        finally:
            if autocasts:
                torch.set_autocast_enabled(device, False)
            if opens:
                _C._pop_torch_dispatch_stack(None)
                del self._autocasts[thread]
                self._autocasts.update({} if outer is None else {thread: outer})

    def _examine(
        self,
        site: Site,
        op: Op,
        call: Call,
        results: list[torch.Tensor],
        are_plain: bool,
        excuse: str | None,
    ) -> None:
        """No other mode sees this, and a fault of a rule does not reach the caller."""
        report, first = self.report, results[0]
        with _C._DisableTorchDispatch(), _C.DisableTorchFunction():
            try:
                require(are_plain and all(map(_is_plain, results)), "a tensor is not dense")
                if first.dtype not in DTYPES:
                    raise NotJudgedError(f"its result is {dtype_name(first.dtype)}")
                try:
                    require(not excuse, str(excuse))
                    self._judge(site, op, call, first)
                except NotJudgedError:
                    report._add_mishaps(site, op.name, first.dtype, _mishaps(op.read(call), first))
                    raise
            except NotJudgedError as reason:
                report._skip(site, op.name, str(reason))
            except Exception as error:
                report._skip(site, op.name, f"judging it raised {describe_error(error)}")

    def _judge(self, site: Site, op: Op, call: Call, result: torch.Tensor) -> None:
        assert op.rule
        inputs = tensors_in(op.read(call))
        require(all(x.numel() for x in inputs if x.ndim > 1), "an input is empty")
        require(not any(x.is_complex() for x in inputs), "an input is complex")
        if "out" in op.written:  # PyTorch then casts the inputs or the result, which rounds again.
            dtypes = [x.dtype for x in inputs if x.is_floating_point()]
            require(not dtypes or result.dtype in dtypes, "its out= has another dtype")
        if not result.is_cpu and result.device.type in _WITHOUT_VIEWS:
            vars(call).update(tree_map_only(torch.Tensor, torch.Tensor.cpu, vars(call)))
        call.turn = self.report._turn(site, op.name)
        with default_mode() if is_flushing() else nullcontext(), np.errstate(all="ignore"):
            for piece in op.rule(call):
                self.report._add(site, op.name, piece.label, piece.sample.dtype, judge(piece))


def _is_inexact(x: torch.Tensor) -> bool:
    return (x.is_floating_point() or x.is_complex()) and (x.is_nested or x.numel() > 0)


def _mishaps(arguments: list[Any], result: torch.Tensor) -> list[Mishap]:
    """Without a formula, all that shows is a result that is not finite although the inputs are."""
    if result.isfinite().all() or any(type(x) is float and not math.isfinite(x) for x in arguments):
        return []
    # The mean of nothing is NaN.
    if not all(x.numel() and x.isfinite().all() for x in tensors_in(arguments)):
        return []
    got = result[~result.isfinite()][0].item()
    return [Mishap("NaN" if got != got else "overflow", None, got, None)]
