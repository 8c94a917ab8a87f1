"""What nvcc made of the kernels, read from the PTX in the library itself."""

import re
from functools import cache
from pathlib import Path

import pytest

from halfulp import _native

FORBIDDEN = {
    "a floating-point atomic": (r"\b(atom|red)\.\S*\bb?f(16|32|64)", "atom.global.add.noftz.f16x2"),
    "flushing to zero": (r"\.ftz\b", "add.rp.ftz.f32"),
    "an approximation": (r"\.approx\b|\bdiv\.full\b", "rcp.approx.f32"),
    "arithmetic that ptxas may fuse": (r"\b(add|sub|mul)\.f(32|64)\b", "mul.f32"),
}
# nvcc's exact division of 128-bit integers starts from the bits of an estimate.
INTEGER_DIVISION = r"rcp\.approx\.f32 (%f\d+), %f\d+;\s*mov\.b32 (%r\d+), \1;\s*shl\.b32 \S+ \2, 9;"


@cache
def kernels():
    """The text of each kernel, with that of all that it calls."""
    library = Path(_native.__file__).read_bytes()
    found = {}
    for module in re.findall(rb"\.version \d+\.\d+\s+\.target sm_[^\0]+", library):
        pattern = r"\.(entry|func)\s+(?:\([^)]*\)\s*)?(\w+)[^{;]*\{(.*?)(?=\.entry|\.func|\Z)"
        parts = re.findall(pattern, re.sub(INTEGER_DIVISION, "", module.decode()), re.DOTALL)
        bodies = {name: body for _, name, body in parts}
        for kind, name, _ in parts:
            if kind == "entry":
                reached = [name]
                for caller in reached:
                    callees = set(re.findall(r"\bcall\S*\s+(?:\(\w+\),\s*)?(\w+)", bodies[caller]))
                    reached += callees - set(reached)
                found[name] = "".join(bodies[function] for function in reached)
    return found


def named(part):
    found = [text for name, text in kernels().items() if part in name]
    assert found, part
    return found


@pytest.mark.parametrize("what", FORBIDDEN)
def test_no_kernel_for_halves_has(what):
    pattern, example = FORBIDDEN[what]
    assert re.search(pattern, example)
    assert len(kernels()) > 80
    # That one is for float32 and float64 alone, and calls CUDA's own lgamma, log and tan.
    guilty = [
        n for n, text in kernels().items() if re.search(pattern, text) and "WideLgamma" not in n
    ]
    assert not guilty


def test_an_approximation_would_be_seen():
    assert re.search(FORBIDDEN["an approximation"][0], named("WideLgamma")[0])


@pytest.mark.parametrize(
    "kernel", ["TileKernel", "PadChunkIt", "GradientChunk", "CopyIt", "LookUp", "CompressIt"]
)
def test_accesses_have_16_bytes(kernel):
    for text in named(kernel):
        for access in ("ld", "st"):
            assert re.search(rf"\b{access}(\.global)?(\.nc|\.wb)?\.v4\.[ub]32", text)


@pytest.mark.parametrize(
    "kernel", ["AverageReduction", "WideAverage", "GradientChunk", "CastChunk"]
)
def test_these_need_no_doubles_even_on_their_slow_paths(kernel):
    assert not any(".f64" in text for text in named(kernel))
