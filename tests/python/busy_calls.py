"""Calls of every family that are large enough for threads. As a script, makes them concurrently."""

import hashlib
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import halfulp
from halfulp import grad
from samples import BFLOAT16, FLOAT16

THREADS = 8


def digest(seed):
    """Of all the results. The two formats' tables come first."""
    dtype = [FLOAT16, BFLOAT16][seed % 2]
    x, dy = np.random.default_rng(seed).standard_normal((2, 2, 16, 64, 64)).astype(dtype)
    results = [
        *(grad.lgamma(dy, x), halfulp.lgamma(x)),
        *(halfulp.avg_pool2d(x, 3, 1, 1), grad.avg_pool2d(dy, x, 3, 1, 1)),
        *(halfulp.max_pool2d(x, 3, 1, 1), grad.max_pool2d(dy, x, 3, 1, 1)),
        grad.pad(halfulp.pad(x, [2, 3], "reflect"), x, [2, 3], "reflect"),
        grad.frame(halfulp.frame(x, 16, 8), x, 16, 8),
        grad.masked_select(halfulp.masked_select(x, dy > 0), x, dy > 0),
        *(halfulp.isclose(x, dy, 1.0), halfulp.cast(x, "float32"), halfulp.eye(300 + seed)),
    ]
    return hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()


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
    threading.Thread(target=grad.lgamma, args=(x, x)).start()
    time.sleep(0.001)  # Filling the table takes a few times as long.
    in_a_child(0)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
