"""Takes a photograph through each op and its gradient, in PyTorch and in halfulp.

Each result is compared with the exact one, rounded once, which big integers and MPFR give.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import skimage.data
import torch
import torch.nn.functional as F
from rich.console import Console
from rich.table import Table

import halfulp
from halfulp.testing import _oracle as oracle

Call = Callable[[], Any]


class Op(NamedTuple):
    label: str
    name: str
    arrays: tuple[torch.Tensor, ...]
    args: dict[str, Any]
    pytorch: Callable[..., Any]


def ops(photo: torch.Tensor, dtype: torch.dtype) -> Iterator[Op]:
    x = (2 * photo - 1).to(dtype)
    clip = (x.reshape(1, 3, 8, 64, 512),)  # Eight bands of the picture, as frames of a video.
    windows = {"kernel_size": 3, "stride": 1, "padding": 1}
    steps = {"kernel_size": 3, "stride": 2, "padding": 1}
    mirror = {"pad": [64] * 4, "mode": "reflect"}
    close = {"rtol": 0.05, "atol": 0.001}
    neighbours = (x, x.roll(1, -1))

    def mean(pool: Callable[..., Any]) -> Callable[..., Any]:
        return lambda x, **args: pool(x, **args, count_include_pad=False)

    yield Op("max_pool2d 3x3", "max_pool2d", (x,), windows, F.max_pool2d)
    yield Op("avg_pool2d 3x3", "avg_pool2d", (x,), windows, mean(F.avg_pool2d))
    yield Op("avg_pool3d 3x3x3", "avg_pool3d", clip, steps, mean(F.avg_pool3d))
    for name, arrays in [("adaptive_max_pool2d", (x,)), ("adaptive_avg_pool3d", clip)]:
        yield Op(name, name, arrays, {"output_size": 7}, getattr(F, name))
    yield Op("pad reflect", "pad", (x,), mirror, F.pad)
    frames = {"frame_length": 400, "hop_length": 160}
    yield Op(
        "frame",
        "frame",
        (x.reshape(3, -1),),
        frames,
        lambda x, **_: x.unfold(-1, 400, 160).mT.contiguous(),
    )
    yield Op("lgamma", "lgamma", ((8 * photo + 0.01).to(dtype),), {}, torch.lgamma)
    yield Op("masked_select", "masked_select", (x, x[:, :1] > 0), {}, torch.masked_select)
    yield Op("isclose", "isclose", neighbours, close, torch.isclose)
    yield Op("allclose", "allclose", neighbours, close, torch.allclose)
    yield Op(
        "eye",
        "eye",
        (),
        {"num_rows": 1024, "dtype": dtype},
        lambda **_: torch.eye(1024, dtype=dtype),
    )
    luminance = photo.pow(2.2) * torch.linspace(0.5, 1, 512, dtype=torch.float64)
    yield Op("cast from float64", "cast", (luminance,), {"dtype": dtype}, torch.Tensor.to)


def to_numpy(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return to_numpy(torch.empty(0, dtype=value)).dtype
    if not isinstance(value, torch.Tensor):
        return value
    if value.dtype == torch.bfloat16:
        return value.detach().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return value.detach().numpy()


def judge(prepare: Callable[[], Call], exact: Any) -> tuple[str, str]:
    """The share of elements that are misrounded, and the best time of a few calls."""
    try:
        call = prepare()
        wrong = np.mean(to_numpy(call()) != exact)
    except NotImplementedError:
        return "[red]missing", ""
    seconds = []
    for _ in range(7):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return f"[red]{100 * wrong:.3g} %" if wrong else "[green]0", f"{1e3 * min(seconds):.3f}"


def compare(op: Op) -> Iterator[tuple[str, ...]]:
    """A row of the table for the op, and one for its gradient if it has one."""
    arrays = [to_numpy(array) for array in op.arrays]
    args = {name: to_numpy(value) for name, value in op.args.items()}
    exact = getattr(oracle, op.name)(*arrays, **args)

    def row(label: str, prepare: Callable[[Any], Call], exact: Any) -> tuple[str, ...]:
        theirs = judge(lambda: prepare(op.pytorch), exact)
        ours = judge(lambda: prepare(getattr(halfulp, op.name)), exact)
        return label, theirs[0], ours[0], theirs[1], ours[1]

    yield row(op.label, lambda function: lambda: function(*op.arrays, **op.args), exact)
    if op.name in ("isclose", "allclose", "eye"):
        return
    dy = torch.randn(exact.shape).to(op.args.get("dtype", op.arrays[0].dtype))

    def backward(function: Any) -> Call:
        x = op.arrays[0].detach().requires_grad_()
        y = function(x, *op.arrays[1:], **op.args)
        return lambda: torch.autograd.grad(y, x, dy, retain_graph=True)[0]

    if op.name == "cast":
        exact = oracle.cast(to_numpy(dy), "float64")
    else:
        exact = getattr(oracle.grad, op.name)(to_numpy(dy), *arrays, **args)
    yield row("  gradient", backward, exact)


def main() -> None:
    torch.manual_seed(0)
    # NASA's public-domain portrait of Eileen Collins, 512 x 512, which scikit-image ships.
    photo = torch.from_numpy(skimage.data.astronaut() / 255).permute(2, 0, 1)[None].contiguous()
    console = Console()
    for dtype in (torch.float16, torch.bfloat16):
        table = Table(title=f"{dtype}, {torch.get_num_threads()} threads, {halfulp.cpu_target()}")
        table.add_column("op")
        for heading in (
            "misrounded by\nPyTorch",
            "misrounded by\nhalfulp",
            "PyTorch\nms",
            "halfulp\nms",
        ):
            table.add_column(heading, justify="right")
        for op in ops(photo, dtype):
            for cells in compare(op):
                table.add_row(*cells)
        console.print(table)


if __name__ == "__main__":
    main()
