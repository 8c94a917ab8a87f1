"""What the environment decides, each in a process of its own."""

import os
import subprocess
import sys

import halfulp


def run(code, **environment):
    command = [sys.executable, "-c", f"import halfulp, numpy as np, os, sys\n{code}"]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=60
    )


def test_the_best_target_is_the_default():
    targets = halfulp.cpu_targets()
    assert targets[-1] == "scalar"
    assert run("print(halfulp.cpu_target())", HALFULP_CPU_TARGET="").stdout.split() == targets[:1]


def test_the_environment_picks_the_target_and_the_threads():
    code = "print(halfulp.cpu_target(), halfulp._native.thread_count())"
    assert run(code, HALFULP_CPU_TARGET="Scalar", OMP_NUM_THREADS="3").stdout == "scalar 3\n"


def test_an_unknown_target_lists_the_choices():
    for code in ("halfulp.cpu_target()", "halfulp.avg_pool1d(np.ones((1, 2), np.float16), 2)"):
        error = run(code, HALFULP_CPU_TARGET="mmx").stderr.splitlines()[-1]
        choices = ", ".join(halfulp.cpu_targets())
        assert (
            error == f"ValueError: halfulp: HALFULP_CPU_TARGET must be one of {choices}, got 'mmx'"
        )


def test_importing_brings_in_no_framework():
    code = "print({'torch', 'paddle', 'jax', 'gmpy2'} & set(sys.modules))"
    assert run(code).stdout == "set()\n"


def test_a_forked_child_can_go_on():
    code = """
x = np.ones((1, 64, 99, 99), np.float16)
expected = halfulp.avg_pool2d(x, 3)
if os.fork() == 0:
    __import__("signal").alarm(30)
    os._exit(7 if np.array_equal(halfulp.avg_pool2d(x, 3), expected) else 1)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run(code, OMP_NUM_THREADS="2").stdout == "7\n"
