"""Makes calls that might crash, hang or eat memory in a child process, and judges how each ends."""

import faulthandler
import gc
import multiprocessing
import resource
import signal
import sys
import tempfile
from operator import attrgetter
from pathlib import Path

import numpy as np

import halfulp
from exactness import assert_same_bits
from framework_calls import first
from halfulp.testing import _oracle as oracle
from halfulp.testing._ops import OPS
from samples import FLOAT16, hurtful

SPARE_BYTES = 256 << 20
# This counts the processor's time, so that a busy machine does not look like a hang.
SECONDS_A_CALL = 1


def valid_calls(ranks=(1, 2, 3), dtype=FLOAT16):
    """Small calls of each op and gradient, with all their arguments by name."""
    rng = np.random.default_rng(0)

    def normal(*shape):
        return hurtful(rng, shape, dtype, "normal")

    for op in OPS.values():
        for args in op.small_calls(normal) if op.rank in (None, *ranks) else ():
            if op.has_grad_function:
                grad_out = normal(*first(op.exact(**args)).shape)
                for options in op.gradient_options(args):
                    yield (
                        f"grad.{op.name}",
                        {"grad_out": grad_out, **op.gradient_args(args), **options},
                    )
            yield op.name, args


def entry_of(op):
    """`op` is such as "pad" or "grad.pad"."""
    return OPS[op.removeprefix("grad.")]


def is_read(op, args, name):
    """Whether an array's values matter, and not only its shape."""
    return entry_of(op).reads(name, op.startswith("grad."), args)


def outcome(op, args):
    """The result, or an error of the kind that the manual promises."""
    signal.setitimer(signal.ITIMER_PROF, SECONDS_A_CALL)  # Its signal ends the process.
    np.random.seed(0)  # A random op without a key draws one, and so does its oracle.
    try:
        return attrgetter(op)(halfulp)(**args)
    except (TypeError, ValueError, MemoryError) as error:
        if not str(error).startswith(f"{op.removeprefix('grad.')}: "):
            raise
        return error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def assert_right(result, op, args):
    np.random.seed(0)
    assert_same_bits(result, attrgetter(op)(oracle)(**args))


def _work(trials, at, log):
    faulthandler.disable()
    if "torch" in sys.modules:  # PyTorch's own ops would wait for threads that a fork has lost.
        sys.modules["torch"].set_num_threads(1)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while at.value < len(trials):
        label, trial = trials[at.value]
        signal.setitimer(signal.ITIMER_VIRTUAL, 10 * SECONDS_A_CALL)  # This limits the oracle.
        signal.alarm(120)  # A call that is blocked takes none of the processor's time.
        try:
            trial()
        except Exception as error:
            print(f"{label}: {error!r:.300}", file=log, flush=True)
        at.value += 1


def faults(trials):
    """A line for each (label, function) that raises, crashes or hangs."""
    trials, forking = list(trials), multiprocessing.get_context("fork")
    assert trials
    at = forking.RawValue("q", 0)
    with tempfile.TemporaryFile("a+") as log:
        while at.value < len(trials):
            child = forking.Process(target=_work, args=(trials, at, log))
            # Freeing an earlier test's Paddle executor would join threads that the child lacks.
            gc.freeze()
            child.start()
            gc.unfreeze()
            child.join()
            if child.exitcode != 0:
                cause = "hung" if child.exitcode == -signal.SIGPROF else f"died ({child.exitcode})"
                print(f"{trials[at.value][0]}: {cause}", file=log, flush=True)
                at.value += 1
        log.seek(0)
        return log.read()
