"""Puts halfulp into PyTorch's dispatcher, and takes it out again.

Going through Python costs a call 5 to 10 microseconds each time, so the hooks are placed for a call
that is passed on to meet only one wherever that can be done:

- A composite op is hooked as a whole. Hooking a device's key would stop the compiler from taking
  it apart, in every dtype.
- Any other op is hooked at autograd, and again for calls that skip autograd (inference mode). That
  second hook is at BackendSelect, and not at the device's key, because the first can drop
  BackendSelect from the keys that it passes on.
"""

import sys
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch.library import get_kernel

from .. import _native
from .._torch_ops.derivatives import autograd_is_skipped
from .._torch_ops.library import hide_from_dynamo
from . import _calls as calls
from ._calls import Declined

_Kernel = Callable[..., Any]

_HALVES = (torch.float16, torch.bfloat16)
_BACKEND_SELECT = DispatchKey.BackendSelect

# PyTorch makes the other 1d pools from the 2d ones.
_COMPOSITE: dict[str, _Kernel] = {
    **{f"max_pool{n}d": partial(calls.max_pool, n, False) for n in (1, 2, 3)},
    **{f"adaptive_avg_pool{n}d": partial(calls.adaptive_avg_pool, n) for n in (2, 3)},
    "pad": calls.pad,
    "isclose": calls.isclose,
}
_DIFFERENTIABLE: dict[str, _Kernel] = {
    **{f"max_pool{n}d_with_indices": partial(calls.max_pool, n, True) for n in (2, 3)},
    **{f"avg_pool{n}d": partial(calls.avg_pool, n) for n in (2, 3)},
    **{f"adaptive_max_pool{n}d": partial(calls.adaptive_max_pool, n) for n in (2, 3)},
    "unfold_backward": calls.unfold_backward,
    "lgamma": calls.lgamma,
    "lgamma_": calls.lgamma_,
    "masked_select": calls.masked_select,
}
# A compiled graph keeps PyTorch's form of these.
_EAGER_ONLY: dict[str, _Kernel] = {
    "allclose": calls.allclose,
    "eye.m_out": calls.eye,
    "lgamma.out": calls.with_out,
    "masked_select.out": calls.with_out,
}


class _Thread(threading.local):
    # Inside a call that was passed on. The ops that PyTorch makes it from are left alone.
    is_passing = False


_thread = _Thread()
# By op and by None for a call that was taken, or else its dtype or another reason.
_tally: defaultdict[tuple[str, Any], int] = defaultdict(int)
_devices: Sequence[str] = ()
_library: torch.library.Library | None = None
_switching = threading.Lock()


def _overload(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def _take(take: _Kernel, arguments: Sequence[Any]) -> Any:
    """Runs a half-precision call on halfulp, or raises."""
    if torch.compiler.is_exporting():  # The program stays free of halfulp, so it runs anywhere.
        raise Declined("torch.export")
    x = arguments[0]
    calls.check_tensor(x, _devices)
    if take in calls.BINARY:
        calls.check_tensor(arguments[1], _devices)
    if x.requires_grad and autograd_is_skipped():
        # Inside another op's kernel, where nothing may be recorded.
        with torch.no_grad():
            return take(*arguments)
    return take(*arguments)


def _hook(op: str, take: _Kernel, onward: _Kernel, drops_key: bool) -> _Kernel:
    name = op.partition(".")[0]
    is_factory = take is calls.eye

    @hide_from_dynamo
    def kernel(keyset: Any, *arguments: Any, **options: Any) -> Any:
        if drops_key:
            keyset = keyset.remove(_BACKEND_SELECT)
        if _thread.is_passing:
            return onward(keyset, *arguments, **options)
        own_arguments = (options["out"], *arguments) if is_factory else arguments
        reason = own_arguments[0].dtype
        if reason in _HALVES:
            try:
                result = _take(take, own_arguments)
            except Declined as declined:
                (reason,) = declined.args
            except ValueError:
                reason = "arguments"
            else:
                _tally[name, None] += 1
                return result
        _tally[name, reason] += 1
        _thread.is_passing = True
        try:
            return onward(keyset, *arguments, **options)
        finally:
            _thread.is_passing = False

    return kernel


def _original(op: str, key: str) -> _Kernel:
    return get_kernel(f"aten::{op}", key).call_boxed


def _max_pool_past_inner_hook(op: str, composite: _Kernel) -> _Kernel:
    """PyTorch's 2d or 3d max pool. On ordinary tensors that is the first result of a hooked op."""
    inner = f"{op}_with_indices"
    kernels = {}
    for device in ("CPU", "CUDA"):
        keys = DispatchKeySet(getattr(DispatchKey, device))
        kernels[keys.raw_repr()] = _overload(inner)._handle.redispatch_boxed
        keys = keys.add(getattr(DispatchKey, f"Autograd{device}"))
        kernels[keys.raw_repr()] = _original(inner, f"Autograd{device}")

    def onward(keyset: Any, *arguments: Any) -> Any:
        kernel = kernels.get(keyset.raw_repr())
        return composite(keyset, *arguments) if kernel is None else kernel(keyset, *arguments)[0]

    return onward


def _hooks(devices: Sequence[str]) -> Iterator[tuple[str, str, _Kernel]]:
    """Each op, dispatch key and hook."""
    for op, take in _COMPOSITE.items():
        onward = composite = _original(op, "CPU")
        if op in ("max_pool2d", "max_pool3d"):
            onward = _max_pool_past_inner_hook(op, composite)
        yield op, "CompositeImplicitAutograd", _hook(op, take, onward, False)
        # vmap has its own copy of the composite.
        yield op, "FuncTorchBatched", _hook(op, take, _original(op, "FuncTorchBatched"), False)
    for op, take in _DIFFERENTIABLE.items():
        for key in [f"Autograd{device.upper()}" for device in devices]:
            yield op, key, _hook(op, take, _original(op, key), True)
        # A compiler that traces in inference mode meets neither of the other two.
        yield op, "Python", _hook(op, take, _original(op, "Python"), False)
    for op, take in (_DIFFERENTIABLE | _EAGER_ONLY).items():
        yield op, "BackendSelect", _hook(op, take, _overload(op)._handle.redispatch_boxed, True)


class _CacheTag:
    """Keeps the compiler's caches on disk from serving code that was made in another state."""

    def __init__(self) -> None:
        # Assigning to the setting would reach only this thread.
        self._setting = torch.compiler.config._config["cache_key_tag"]  # type: ignore[attr-defined]
        self._forced = self._setting.env_value_force

    def set(self, devices: Sequence[str]) -> None:
        self._setting.env_value_force = self._forced
        if devices:
            parts = torch.compiler.config.cache_key_tag, "halfulp", _native.VERSION, *devices
            self._setting.env_value_force = " ".join(parts)


_cache_tag = _CacheTag()


def devices() -> Sequence[str]:
    return _devices


def set_devices(devices: Sequence[str]) -> None:
    """Takes calls on these types of device. With none, nothing stays in the dispatcher."""
    global _devices, _library
    with _switching:
        if devices == _devices:
            return
        if _library is not None:
            _library._destroy()
        _devices, _library = (), None
        if devices:
            hooks = list(_hooks(devices))  # Finds all of PyTorch's kernels before replacing any.
            _library = torch.library.Library("aten", "IMPL")
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                for op, key, hook in hooks:
                    _library.impl(op, hook, key, with_keyset=True)
        _devices = devices
        _cache_tag.set(devices)
        for op in _COMPOSITE | _DIFFERENTIABLE | _EAGER_ONLY:
            _overload(op)._dispatch_cache.clear()  # Of the dispatcher's twin that tracing uses.
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()  # No guard of a compiled function looks at the dispatcher.


def tally(reset: bool) -> dict[tuple[str, str | None], int]:
    found = dict(_tally)
    if reset:
        _tally.clear()
    return {
        (op, str(why).replace("torch.", "dtype ") if isinstance(why, torch.dtype) else why): count
        for (op, why), count in found.items()
    }
