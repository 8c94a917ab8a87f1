"""The ways to compute a row, each as a call that is ready to time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import halfulp
import onednn
from rows import FILLERS, Filler, Row, ordinary

Call = Callable[[], Any]
Op = Callable[..., Any]


def halfulp_op(row: Row) -> Op:
    if row.op == "eye":
        return lambda like: halfulp.eye(*row.workload["shape"], like=like)
    return partial(getattr(halfulp, row.op), **row.args)


def pytorch_op(row: Row) -> Op:
    args = dict(row.args)
    if row.op == "eye":
        return lambda like: torch.eye(*row.workload["shape"], dtype=like.dtype)
    if row.op == "frame":
        length, hop, axis = args["frame_length"], args["hop_length"], args["axis"]
        taps_at = axis - 1 if axis < 0 else axis + 1
        return lambda x: x.unfold(axis, length, hop).movedim(-1, taps_at).contiguous()
    if row.op == "cast":
        return lambda x: x.to(getattr(torch, args["dtype"]))
    if row.op.startswith("avg_pool"):
        args["count_include_pad"] = not args.pop("exclusive", True)
    if "return_mask" in args:
        args["return_indices"] = args.pop("return_mask")
    return partial(getattr(F, row.op, None) or getattr(torch, row.op), **args)


def first(result: Any) -> Any:
    return result[0] if isinstance(result, tuple) else result


@dataclass
class Problem:
    """A row with its data."""

    row: Row
    inputs: list[torch.Tensor]
    dy: torch.Tensor | None

    @classmethod
    def of(cls, row: Row, fill: Filler = ordinary) -> "Problem":
        inputs = row.inputs(fill)
        if row.direction != "backward":
            return cls(row, inputs, None)
        y = first(halfulp_op(row)(*inputs))
        dy = row.array(list(y.shape), "normal", fill, row.workload.get("dy", ""))
        return cls(row, inputs, dy.to(y.dtype))

    def call(self, op: Op) -> Call:
        """A backward row times autograd's pass over a graph that is kept."""
        x = self.inputs[0].detach().requires_grad_(self.row.direction != "forward")
        if self.dy is None:
            return partial(op, x, *self.inputs[1:])
        y = first(op(x, *self.inputs[1:]))
        return lambda: torch.autograd.grad(y, x, self.dy, retain_graph=True)[0]

    def bytes_moved(self) -> int:
        result = self.call(halfulp_op(self.row))()
        if self.dy is None:
            arrays = [*self.inputs, *(result if isinstance(result, tuple) else [result])]
        else:
            saved = self.inputs if self.row.op == "lgamma" else self.inputs[1:]
            arrays = [self.dy, result, *saved]
        tensors = [array for array in arrays if isinstance(array, torch.Tensor)]
        return sum(min(tensor.nbytes, tensor.untyped_storage().nbytes()) for tensor in tensors)


def with_halfulp(problem: Problem) -> Call:
    return problem.call(halfulp_op(problem.row))


def _if_offered(problem: Problem, op: Op) -> Call | None:
    try:
        call = problem.call(op)
        call()
    except NotImplementedError:
        return None
    return call


def with_pytorch(problem: Problem) -> Call | None:
    """None where PyTorch has no kernel for the dtype."""
    return _if_offered(problem, pytorch_op(problem.row))


def through_float32(problem: Problem) -> Call:
    """PyTorch's float32 kernel between two casts, which is how it comes closest to exact."""
    op = pytorch_op(problem.row)

    def widened(*arrays: torch.Tensor) -> Any:
        result = first(op(*(a.float() if a.is_floating_point() else a for a in arrays)))
        is_float32 = getattr(result, "dtype", None) == torch.float32 and problem.row.op != "cast"
        return result.to(arrays[0].dtype) if is_float32 else result

    return problem.call(widened)


def compiled(problem: Problem) -> Call | None:
    """PyTorch's op under `torch.compile`. None where that has no kernel for the dtype either."""
    torch.compiler.reset()  # Or it would give up after a few shapes.
    torch._functorch.config.donated_buffer = False  # The backward graph is run many times.
    op = pytorch_op(problem.row)
    return _if_offered(problem, torch.compile(lambda *arrays: op(*arrays), dynamic=False))


def with_onednn(problem: Problem, dtype: torch.dtype | None = None) -> Call | None:
    """Only its optimised kernels count, not the reference code that it falls back on."""
    if problem.row.workload.keys() & {"x", "dy"} or problem.row.direction == "training":
        return None
    y = first(halfulp_op(problem.row)(*problem.inputs))
    if "pool" not in problem.row.op and (dtype is not None or problem.row.op != "cast"):
        return None
    x, y, dy = (a if a is None else a.to(dtype) for a in (problem.inputs[0], y, problem.dy))
    job = onednn.job_for(problem.row, x, y, dy)
    if job is None or job.implementation.startswith("ref"):
        return None
    # It may round as it likes, but must have been given the same job.
    expected = first(with_halfulp(problem)()).double()
    if torch.cosine_similarity(job().double().flatten(), expected.flatten(), 0) < 0.999:
        raise SystemExit(f"{problem.row}: oneDNN computed something else")
    return job


def plain_copy(problem: Problem) -> Call:
    source = torch.ones(problem.bytes_moved() // 4, dtype=torch.int16)
    return partial(source.clone().copy_, source)


def on_other_data(data: str, problem: Problem) -> Call:
    return with_halfulp(Problem.of(problem.row, FILLERS[data]))


# What halfulp can be timed against. The last few are halfulp itself, on data that hurts.
CONTENDERS: dict[str, Callable[[Problem], Call | None]] = {
    "pytorch": with_pytorch,
    "float32": through_float32,
    "compile": compiled,
    "onednn": with_onednn,
    # On arrays that are float32 already: for processors on which oneDNN has no half kernels.
    "onednn32": partial(with_onednn, dtype=torch.float32),
    "copy": plain_copy,
    **{data: partial(on_other_data, data) for data in FILLERS if data != "ordinary"},
}
