"""Builds the C++ kernel in mean.cc and checks it, with and without its truncation bug."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from halfulp.testing import Reference, check


def build(folder):
    source, library = Path(__file__).with_name("mean.cc"), Path(folder, "mean.so")
    subprocess.run(["c++", "-std=c++20", "-shared", "-fPIC", source, "-o", library], check=True)
    kernel = ctypes.CDLL(library).row_means
    array = np.ctypeslib.ndpointer(np.uint16, flags="C_CONTIGUOUS")
    kernel.argtypes = [array, array, ctypes.c_int64, ctypes.c_int64, ctypes.c_bool]
    kernel.restype = None
    return kernel


def mean(x):
    return x.mean(-1)


def run(kernel, x, truncate):
    means = np.empty(len(x), np.uint16)
    kernel(x, means, *x.shape, truncate)
    return means


if __name__ == "__main__":
    reference = Reference(mean, shapes=[(2, 3), (40, 7), (64, 1031)])
    # With dtype uint16, the kernel gets the bits of bfloat16 values.
    options = {"dtype": "uint16", "level": "fp32", "framework": "numpy", "layout": "contiguous"}
    with tempfile.TemporaryDirectory() as folder:
        kernel = build(folder)
        for truncate in (False, True):
            print(f"== {truncate=}")
            print(check(reference, functools.partial(run, kernel, truncate=truncate), **options))
