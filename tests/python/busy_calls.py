"""Calls of every op that are large enough to use threads. As a script, makes them concurrently."""

import hashlib
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import halfulp
from halfulp.testing._ops import OPS
from halfulp.testing._ops.functions import POINTWISE
from samples import BFLOAT16, FLOAT16

THREADS = 8


def digest(seed):
    """A hash of all the results.

    The pointwise functions come first, so that threads that start together race to fill the tables.
    """
    dtype = [FLOAT16, BFLOAT16][seed % 2]
    x = np.random.default_rng(seed).standard_normal((2, 16, 64, 64)).astype(dtype)
    hashed = hashlib.sha256()
    for op in dict.fromkeys([*POINTWISE, *OPS.values()]):
        for call in op.typical_calls(x):
            result = getattr(halfulp, op.name)(**call.args)
            results = list(result) if isinstance(result, tuple) else [np.asarray(result)]
            if op.has_grad_function:
                dx = op.gradient_in(halfulp)(results[0], **op.gradient_args(call.args))
                results += [it for it in dx if it is not None] if isinstance(dx, tuple) else [dx]
            for result in results:
                hashed.update(result.tobytes())
    return hashed.hexdigest()


def in_threads():
    start = threading.Barrier(THREADS)

    def work(seed):
        start.wait()
        return digest(seed)

    with ThreadPoolExecutor(THREADS) as pool:
        print(*pool.map(work, range(THREADS)))


def in_a_child(seed):
    if os.fork() == 0:
        signal.alarm(30)
        print(digest(seed), flush=True)
        os._exit(0)
    os.wait()


def after_threads():
    digest(0)
    in_a_child(0)


def during_first_use():
    x = np.ones(1, np.float16)
    halfulp.cast(x, "float32")
    threading.Thread(target=POINTWISE[0].gradient_in(halfulp), args=(x, x)).start()
    time.sleep(0.001)  # Filling the table takes a few times as long.
    in_a_child(0)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
