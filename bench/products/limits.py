"""Calls that only multiply and add doubles, or only read memory, on all threads."""

import ctypes
import subprocess
from functools import cache, partial
from pathlib import Path

import torch

import halfulp
from contenders import Call
from onednn import BUILD


@cache
def _library() -> ctypes.CDLL:
    source, built = Path(__file__).with_suffix(".cc"), BUILD / "libbench_limits.so"
    BUILD.mkdir(exist_ok=True)
    options = ["-std=c++20", "-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"]
    if halfulp.cpu_target() == "avx2":
        options.append("-mno-avx512f")
    subprocess.run(["g++", *options, "-shared", "-fPIC", source, "-o", built], check=True)
    return ctypes.CDLL(str(built))


def multiply_add(count: int) -> Call:
    return partial(_library().multiply_add, ctypes.c_int64(count), ctypes.c_double(0.5))


def read_once(tensor: torch.Tensor) -> Call:
    read, size = _library().read_once, ctypes.c_int64(tensor.nbytes)
    return lambda: read(ctypes.c_void_p(tensor.data_ptr()), size)
