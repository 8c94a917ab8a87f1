"""Run-time controls."""

from . import _native


def cpu_targets() -> list[str]:
    """The SIMD targets that this build and this processor share, best first.

    All give the same bits. The last, "scalar", is plain C++.
    """
    return _native.cpu_targets()


def cpu_target() -> str:
    """The target in use: the one that `HALFULP_CPU_TARGET` names at first use, or the best."""
    return _native.cpu_target()
