"""Says which module and which line of the user's code an op belongs to."""

import bisect
import functools
import os
import sys
import threading
import weakref
from collections import defaultdict
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch.utils import checkpoint

import halfulp

_LIBRARIES = tuple(os.path.dirname(str(it.__file__)) + os.sep for it in (torch, halfulp))
_CALLS_A_MODULE = torch.nn.Module._call_impl.__code__
_RUNS_BACKWARD = torch.autograd.graph._engine_run_backward.__code__
_next_node_number = torch._C._autograd._get_sequence_nr
# A timeline forgets its older half when it has this many nodes.
_MOST_NODES = 1 << 19


class Site(NamedTuple):
    """`module` is empty outside any module. A backward op has the site of its forward one."""

    module: str
    line: str
    direction: str


@functools.cache
def _is_users(filename: str) -> bool:
    return not filename.startswith(_LIBRARIES)


@functools.lru_cache(1 << 14)
def _site(module: str, code: CodeType | None, line: int) -> Site:
    return Site(module, f"{code.co_filename}:{line}" if code else "", "forward")


def _holder(module: torch.nn.Module, frame: FrameType) -> torch.nn.Module:
    """The outermost module that holds this one and runs a method, such as `training_step`."""
    outer = frame.f_back
    while outer:
        if outer.f_code.co_varnames[:1] == ("self",):
            owner: Any = outer.f_locals.get("self")
            # A module whose `__init__` has only just begun has no table of its parts.
            is_built = isinstance(owner, torch.nn.Module) and "_modules" in vars(owner)
            if is_built and any(it is module for it in owner.modules()):
                module = owner
        outer = outer.f_back
    return module


class _Timeline:
    """The sites of one thread's autograd nodes, which it numbers as it makes them."""

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self.sites: list[Site] = []
        self.latest = -1

    def add(self, number: int, site: Site) -> None:
        if len(self.numbers) >= _MOST_NODES:
            del self.numbers[: _MOST_NODES // 2], self.sites[: _MOST_NODES // 2]
        self.numbers.append(number)
        self.sites.append(site)
        self.latest = number

    def find(self, number: int) -> Site | None:
        """An op may make further nodes after its own. A leaf's node has the largest number."""
        after = bisect.bisect_right(self.numbers, number)
        return self.sites[after - 1] if after and number < 1 << 63 else None


class Sites:
    """Reads the stack. Hooks would do too, but some modules take another path if they have any."""

    def __init__(self, order: dict[str, None]) -> None:
        """`order` gains each module's name as it first runs an op."""
        self._order = order
        # By id, since a module may define `==`. The reference removes the entry with its module.
        self._names: dict[int, tuple[str, Any]] = {}
        self._has_model = False
        self._timelines: dict[int, _Timeline] = defaultdict(_Timeline)

    def skip_earlier_nodes(self) -> None:
        self._timelines[threading.get_ident()].latest = _next_node_number() - 1

    def note_node(self, owner: int) -> Site | None:
        """If autograd has just made a node for this op, remembers its site, and returns that."""
        timeline, number = self._timelines[threading.get_ident()], _next_node_number()
        if number - 1 == timeline.latest:
            return None
        site = self.current(owner)
        timeline.add(number - 1, site)
        return site

    def current(self, owner: int) -> Site:
        """`owner` is the thread that is watched. On a GPU, another one runs its backward pass."""
        node: Any = torch._C._current_autograd_node()
        frame: FrameType | None = sys._getframe(1)
        module, code, line = None, None, 0
        while frame and not (module is not None and code):
            at = frame.f_code
            if at is _CALLS_A_MODULE and module is None:
                module, node = self._name(frame), None
            elif node and at is _RUNS_BACKWARD:
                owner = threading.get_ident()
                if found := self._timelines[owner].find(node._sequence_nr()):
                    return found._replace(direction="backward")
                return self._outside(frame)
            elif node and at.co_filename == checkpoint.__file__:
                node = None  # The forward pass is being computed again.
            elif not code and _is_users(at.co_filename):
                code, line = at, frame.f_lineno
            frame = frame.f_back
        if node:
            found = self._timelines[owner].find(node._sequence_nr())
            return (found or _site("", code, line))._replace(direction="backward")
        self._order.setdefault(module or "")
        return _site(module or "", code, line)

    def _outside(self, frame: FrameType) -> Site:
        """For a node that has no forward op, this is the line that asked for the backward pass."""
        while frame.f_back and not _is_users(frame.f_code.co_filename):
            frame = frame.f_back
        return _site("", frame.f_code, frame.f_lineno)._replace(direction="backward")

    def _name(self, frame: FrameType) -> str:
        """A module's path in the outermost one, after that one's class if it is not the first."""
        module = frame.f_locals["self"]
        if known := self._names.get(id(module)):
            return known[0]
        outer = frame.f_back
        while outer and outer.f_code is not _CALLS_A_MODULE:
            outer = outer.f_back
        if not outer:
            model = _holder(module, frame)
            own = type(model).__name__
            is_first_model = not self._has_model and any(True for _ in model.children())
            self._has_model |= is_first_model
            for path, part in model.named_modules(prefix="" if is_first_model else own):
                forget = functools.partial(self._names.pop, id(part))
                self._names.setdefault(id(part), (path or own, weakref.ref(part, forget)))
            return self._names[id(module)][0]
        # A module that is no part of the model may be called from many places in it.
        caller = self._name(outer)
        return self._names.get(id(module), (f"{caller}.{type(module).__name__}",))[0]
