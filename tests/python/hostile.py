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
from halfulp.testing import _oracle as oracle
from samples import FLOAT16, hurtful

SPARE_BYTES = 256 << 20
# Of the processor's time, so that a busy machine does not look like a hang.
SECONDS_A_CALL = 1


def valid_calls(ranks=(1, 2, 3), dtype=FLOAT16):
    """Each op and gradient, with all its arguments by name."""
    rng = np.random.default_rng(0)

    def normal(*shape):
        return hurtful(rng, shape, dtype, "normal")

    x = normal(2, 3, 5)
    calls = [
        ("pad", {"x": x, "pad": [1, 2], "mode": "constant", "value": 0.5, "data_format": None}),
        ("pad", {"x": x, "pad": [1, 2, 2, 1], "mode": "reflect"}),
        ("frame", {"x": x, "frame_length": 3, "hop_length": 2, "axis": -1}),
        ("lgamma", {"x": x}),
        ("masked_select", {"x": x, "mask": x[0] > 0}),
    ]
    for rank in ranks:
        image = {"x": normal(2, 2, *[4] * rank), "data_format": ["NCL", "NCHW", "NCDHW"][rank - 1]}
        windows = {"kernel_size": 3, "stride": 2, "padding": 1, "dilation": 1, "ceil_mode": False}
        calls += [
            (f"max_pool{rank}d", image | windows),
            (f"avg_pool{rank}d", image | windows | {"exclusive": False, "divisor_override": None}),
            (f"adaptive_max_pool{rank}d", image | {"output_size": 3}),
            (f"adaptive_avg_pool{rank}d", image | {"output_size": 3}),
        ]
    for op, args in calls:
        grad_out = {"grad_out": normal(*getattr(oracle, op)(**args).shape)}
        yield f"grad.{op}", grad_out | args
        if "max" in op:
            indices = getattr(oracle, op)(**args, return_mask=True)[1]
            yield f"grad.{op}", grad_out | args | {"indices": indices}
        yield op, args | ({"return_mask": True} if "max" in op else {})
    for op in ("isclose", "allclose"):
        yield op, {"x": x, "y": x[0], "rtol": 0.5, "atol": 0.25, "equal_nan": True}
    yield "eye", {"num_rows": 3, "num_columns": 4, "k": 1, "dtype": None, "like": x}
    yield "cast", {"x": x, "dtype": "bfloat16"}


def is_read(op, args, name):
    """Whether an array's values matter, and not only its shape."""
    if name == "x" and op.startswith("grad."):
        return op == "grad.lgamma" or ("max" in op and "indices" not in args)
    return name != "like"


def outcome(op, args):
    """The result, or an error of the kind that the manual promises."""
    signal.setitimer(signal.ITIMER_PROF, SECONDS_A_CALL)  # Its signal ends the process.
    try:
        return attrgetter(op)(halfulp)(**args)
    except (TypeError, ValueError, MemoryError) as error:
        if not str(error).startswith(f"{op.removeprefix('grad.')}: "):
            raise
        return error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def assert_right(result, op, args):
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
        signal.setitimer(signal.ITIMER_VIRTUAL, 10 * SECONDS_A_CALL)  # For the oracle.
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
