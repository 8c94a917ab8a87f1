"""Checks of half-precision kernels against exact results."""
