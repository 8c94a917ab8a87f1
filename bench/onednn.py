"""oneDNN's primitives, which onednn.cc makes and runs.

The library is conda-forge's build, which shares PyTorch's OpenMP threads. It is installed with
micromamba, unless ONEDNN_ROOT names a folder that has its `include` and `lib`.
"""

import ctypes
import os
import subprocess
import sys
import weakref
from ctypes import POINTER, Structure, byref, c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import torch

from halfulp.testing._ops.convert import Cast
from halfulp.testing._ops.pooling.base import Pool
from halfulp.testing._oracle.conv import Convolution
from rows import Row

PACKAGES = ("onednn=3.13.*=omp*", "libstdcxx")
BUILD = Path(__file__).resolve().parents[1] / "build"
ROOT = Path(os.environ.get("ONEDNN_ROOT", BUILD / "onednn"))

# These numbers come from dnnl_types.h.
_DTYPES = {torch.float16: 1, torch.bfloat16: 2, torch.float32: 3, torch.float64: 7}
_MAXIMUM, _INCLUSIVE_AVERAGE, _EXCLUSIVE_AVERAGE = 0x1FF, 0x2FF, 0x3FF

_Sizes = POINTER(c_int64)


class _Array(Structure):
    _fields_ = (
        ("data", c_void_p),
        *((name, c_int64) for name in ("dtype", "rank")),
        *((name, _Sizes) for name in ("shape", "strides")),
    )


class _Windows(Structure):
    _fields_ = (
        ("algorithm", c_int64),
        *((name, _Sizes) for name in ("kernel", "stride", "before", "after")),
    )


class _Taps(Structure):
    _fields_ = (
        ("is_transposed", c_int64),
        *((name, _Sizes) for name in ("stride", "gaps", "before", "after")),
    )


def set_up() -> None:
    """Installs oneDNN, and starts this program anew on the newer C++ runtime that it needs."""
    if not ROOT.exists():
        install = ["micromamba", "create", "-qy", "--no-deps", "-c", "conda-forge", "-p"]
        subprocess.run([*install, ROOT, *PACKAGES], check=True)
    runtime = ROOT / "lib/libstdc++.so.6"
    if runtime.exists() and os.environ.get("LD_PRELOAD") != str(runtime):
        os.execve(sys.executable, sys.orig_argv, os.environ | {"LD_PRELOAD": str(runtime)})


@cache
def _library() -> ctypes.CDLL:
    source, built = Path(__file__).with_suffix(".cc"), BUILD / "libbench_onednn.so"
    compiler = ["g++", "-std=c++20", "-O2", "-shared", "-fPIC", f"-I{ROOT}/include"]
    linker = [f"-L{ROOT}/lib", f"-Wl,-rpath,{ROOT}/lib", "-ldnnl"]
    subprocess.run([*compiler, source, "-o", built, *linker], check=True)
    library = ctypes.CDLL(str(built))
    for primitive in ("pooling", "cast", "matmul", "convolution"):
        getattr(library, f"make_{primitive}").restype = c_void_p
    library.implementation_of.restype = ctypes.c_char_p
    library.version.restype = POINTER(ctypes.c_int * 3)
    return library


def version() -> str:
    return ".".join(map(str, _library().version().contents))


def _sizes(values: Any) -> Any:
    return (c_int64 * len(values))(*values)


def _array(tensor: torch.Tensor | None) -> Any:
    if tensor is None:
        return None
    sizes = _sizes(tensor.shape), _sizes(tensor.stride())
    return byref(_Array(tensor.data_ptr(), _DTYPES[tensor.dtype], tensor.ndim, *sizes))


class Job:
    """A primitive that is ready to run. A call returns its result."""

    def __init__(self, handle: int, *tensors: torch.Tensor | None) -> None:
        self._handle = c_void_p(handle)
        self._tensors = [tensor for tensor in tensors if tensor is not None]
        self.implementation = _library().implementation_of(self._handle).decode()
        weakref.finalize(self, _library().destroy_job, self._handle)

    def __call__(self) -> torch.Tensor:
        _library().run_job(self._handle)
        return self._tensors[-1]


def _windows(row: Row, lengths: list[int], outputs: list[int]) -> _Windows | None:
    """None for the windows that oneDNN cannot describe."""
    rank = len(lengths)
    if row.args.get("return_mask"):
        return None
    if "output_size" in row.args:
        if any(length % count for length, count in zip(lengths, outputs, strict=True)):
            return None
        kernel = stride = [length // count for length, count in zip(lengths, outputs, strict=True)]
        before = [0] * rank
    else:
        kernel, stride = [row.args["kernel_size"]] * rank, [row.args["stride"]] * rank
        before = [row.args.get("padding", 0)] * rank
    after = [
        max((outputs[a] - 1) * stride[a] + kernel[a] - lengths[a] - before[a], 0)
        for a in range(rank)
    ]
    average = _EXCLUSIVE_AVERAGE if row.args.get("exclusive", True) else _INCLUSIVE_AVERAGE
    algorithm = average if row.entry.is_average else _MAXIMUM
    return _Windows(algorithm, *map(_sizes, (kernel, stride, before, after)))


def has_primitive(row: Row, widened: bool) -> bool:
    """oneDNN has pooling and casts. A cast between arrays widened to float32 would be a copy."""
    return isinstance(row.entry, Pool) or (isinstance(row.entry, Cast) and not widened)


def job_for(row: Row, x: torch.Tensor, y: torch.Tensor, dy: torch.Tensor | None) -> Job | None:
    """The row's primitive, which will write to `y`, or None if oneDNN cannot compute the row."""
    dx = None if dy is None else torch.empty_like(x)
    handle = None
    if isinstance(row.entry, Cast):
        handle = _library().make_cast(*map(_array, (x, y) if dy is None else (dy, dx)))
    elif windows := _windows(row, list(x.shape[2:]), list(y.shape[2:])):
        handle = _library().make_pooling(byref(windows), *map(_array, (x, y, dy, dx)))
    return Job(handle, x, y, dy, dx) if handle else None


def matmul_job(*tensors: torch.Tensor | None) -> Job | None:
    """Takes a, b, the bias or None, and y, all of one rank."""
    handle = _library().make_matmul(*map(_array, tensors))
    return Job(handle, *tensors) if handle else None


def convolution_job(step: int, geometry: Convolution, *tensors: torch.Tensor | None) -> Job | None:
    """Takes x, the weight, the bias or None, and y. `step` is a `Pass` of onednn.cc."""
    x, weight, bias, y = tensors
    weight = weight.unflatten(0, (geometry.groups, -1))
    weight = weight.transpose(1, 2) if geometry.is_transposed else weight
    axes, more = geometry.axes, geometry.output_padding or [0] * len(geometry.axes)
    sizes = (
        [axis.stride for axis in axes],
        [axis.dilation - 1 for axis in axes],
        [axis.padding[0] for axis in axes],
        [axis.padding[1] - extra for axis, extra in zip(axes, more, strict=True)],
    )
    taps = _Taps(geometry.is_transposed, *map(_sizes, sizes))
    arrays = (x, weight if geometry.groups > 1 else weight[0], bias, y)
    handle = _library().make_convolution(step, byref(taps), *map(_array, arrays))
    return Job(handle, *tensors) if handle else None
