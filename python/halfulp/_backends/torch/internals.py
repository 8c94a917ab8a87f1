"""Every private name of PyTorch's that halfulp's Python uses. Check these for each new release."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar, cast

import torch
import torch._decomp

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The example for a size that depends on data. It is long enough for any window.
_UNKNOWN_SIZE = 1 << 20


def example_of(symbol: Any) -> Any:
    """The value that a symbolic number has in the call being traced. Asking adds no guard."""
    node = symbol.node
    if node.hint is not None:
        return node.hint
    environment = node.shape_env
    is_recent = hasattr(environment, "backed_var_to_val")
    known = environment.backed_var_to_val if is_recent else environment.var_to_val
    return int(node.expr.subs({s: known.get(s, _UNKNOWN_SIZE) for s in node.expr.free_symbols}))


def has_escaped_vmap(tensor: Any) -> bool:
    is_eager = not (torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active())
    return is_eager and torch._C._functorch.is_batchedtensor(tensor)


def dispatches_by_itself(tensor: Any) -> bool:
    """Whether it is a subclass with `__torch_dispatch__`, other than the compiler's own."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    kind = type(tensor)
    is_own = kind.__module__.startswith("torch._subclasses.")
    return kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ and not is_own


def _without_grad_wrappers(tensor: Any) -> Any:
    while torch._C._functorch.is_gradtrackingtensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def write_unseen(tensor: Any, values: Any) -> None:
    """Copies into a tensor unseen by autograd, even one that `torch.func.grad` has captured."""
    to, source = map(_without_grad_wrappers, (tensor, values))
    if any(map(torch._C._functorch.is_functorch_wrapped_tensor, (to, source))):
        tensor.detach().copy_(values.detach())
        return
    with torch._C._DisableFuncTorch(), torch._C._AutoDispatchBelowADInplaceOrView():
        to.copy_(source)


def hide_from_dynamo(function: _Function) -> _Function:
    """After a graph break, Dynamo would take a function that C++ calls for the user's code.

    `torch.compiler.disable` hides it too, but imports the whole compiler.
    """
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def without_torch_functions() -> AbstractContextManager[Any]:
    """Hides calls from subclasses and modes, which have seen the op that these calls make up."""
    return cast(AbstractContextManager[Any], torch._C.DisableTorchFunction())


def without_saved_tensors_hooks() -> AbstractContextManager[Any]:
    """Hides what autograd saves from the caller's hooks, such as those of a checkpoint."""
    if torch._C._autograd._top_saved_tensors_default_hooks(True) is None:
        return nullcontext()  # `torch.func.grad` would refuse any hooks.
    return torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda it: it)


def decomposition_of(name: str) -> Callable[..., Any] | None:
    """PyTorch's own spelling of an op in simpler ones, if this release has one."""
    op = getattr(getattr(torch.ops.aten, name, None), "default", None)
    return torch._decomp.decomposition_table.get(op) if op is not None else None


def _overload(name: str) -> Any:
    packet, _, overload = name.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def foreach_overloads(name: str) -> list[str]:
    """The overloads of a `_foreach_` op, if there is one, whose kernels can run while tracing."""
    return [
        f"{name}.{schema.overload_name}".removesuffix(".")
        for schema in torch._C._jit_get_schemas_for_operator(f"aten::{name}")
        # The kernel would read the values of that tensor.
        if not any(it.name == "scalars" and str(it.type) == "Tensor" for it in schema.arguments)
    ]


def expose_to_tracing(names: Sequence[str], offer: Callable[..., Any]) -> None:
    """Lets the drop-in see the calls that a compiler makes of these ops, which it has just hooked.

    While tracing, PyTorch dispatches in Python. It remembers which kernel each op had, and takes a
    few ops apart in Python kernels, which no hook sees. Those now `offer` each call first.
    """
    keys = torch._C.DispatchKey
    for name in names:
        op = _overload(name)
        # The parts of an `out=` form are as good as the whole.
        if not op._schema.is_mutable:
            for key in op.py_kernels.keys() & {keys.CompositeImplicitAutograd, keys.Autograd}:
                op.py_kernels[key] = _offering_first(partial(offer, name), op.py_kernels[key])
        op._dispatch_cache.clear()


def _offering_first(offer: Callable[..., Any], kernel: Callable[..., Any]) -> Callable[..., Any]:
    def offering_kernel(*args: Any, **kwargs: Any) -> Any:
        results = offer(args, kwargs)
        return kernel(*args, **kwargs) if results is None else results

    return offering_kernel


@contextmanager
def script_fuser_off() -> Iterator[None]:
    """TorchScript's fuser generates kernels, which no hook sees."""
    was_on = torch._C._jit_texpr_fuser_enabled()
    torch._C._jit_set_texpr_fuser_enabled(False)
    yield
    torch._C._jit_set_texpr_fuser_enabled(was_on)


@contextmanager
def foreach_steps_replaced(replace: Callable[..., Any]) -> Iterator[None]:
    """Each of `torch.optim`'s steps for `foreach` becomes `replace(that step, the plain one)`."""
    scopes = [
        vars(it) for name, it in sys.modules.copy().items() if name.startswith("torch.optim.")
    ]
    originals = [
        (scope, name, step)
        for scope in scopes
        for name, step in scope.items()
        if name.startswith("_multi_tensor_") and name.replace("multi", "single") in scope
    ]
    for scope, name, step in originals:
        scope[name] = replace(step, scope[name.replace("multi", "single")])
    yield
    for scope, name, step in originals:
        scope[name] = step


@contextmanager
def backends_intercepted(intercept: Callable[..., Any]) -> Iterator[None]:
    """`torch.compile` calls `intercept(backend's name, graph, examples, compile_as_asked)`."""

    def intercepting(original: Callable[..., Any]) -> Callable[..., Any]:
        def call(backend: Any, graph: Any, examples: Any, **options: Any) -> Any:
            as_asked = partial(original, backend, graph, examples, **options)
            return intercept(backend.compiler_name, graph, examples, as_asked)

        return call

    wrappers: list[Any] = [torch._TorchCompileInductorWrapper, torch._TorchCompileWrapper]
    originals = {it: it.__call__ for it in wrappers}
    for wrapper, original in originals.items():
        wrapper.__call__ = intercepting(original)
    yield
    for wrapper, original in originals.items():
        wrapper.__call__ = original


# Assigning to the public setting would reach only the current thread.
_CACHE_TAG = torch.compiler.config._config["cache_key_tag"]  # type: ignore[attr-defined]
_USERS_CACHE_TAG = _CACHE_TAG.env_value_force


def restart_compiler(tags: Sequence[str]) -> None:
    """Drops all compiled functions, and keys the compiler's caches on disk by these tags too."""
    _CACHE_TAG.env_value_force = _USERS_CACHE_TAG
    if tags:
        _CACHE_TAG.env_value_force = " ".join([torch.compiler.config.cache_key_tag, *tags])
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()
