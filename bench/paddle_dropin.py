"""Times Paddle's float16 ops, forward and backward, before and after halfulp.paddle.enable().

Where Paddle has no float16 kernel, its rival is float32 between two casts. enable() cannot be
undone, so Paddle's own float16 kernels are timed first, and only the other two take turns.
"""

import functools

import paddle
from paddle.nn import functional

import halfulp.paddle
from timing import interleaved

ROUNDS = 5
MASK = paddle.rand([8, 512, 256]) < 0.5
ROWS = {
    "max_pool2d 3x3 / 2": ([8, 64, 112, 112], lambda x: functional.max_pool2d(x, 3, 2, 1)),
    "avg_pool2d 3x3 / 1": ([8, 192, 35, 35], lambda x: functional.avg_pool2d(x, 3, 1, 1)),
    "avg_pool2d 2x2, NHWC": (
        [8, 56, 56, 128],
        lambda x: functional.avg_pool2d(x, 2, data_format="NHWC"),
    ),
    "adaptive_avg_pool2d to 1": ([8, 2048, 7, 7], lambda x: functional.adaptive_avg_pool2d(x, 1)),
    "adaptive_max_pool2d to 7": ([8, 256, 28, 28], lambda x: functional.adaptive_max_pool2d(x, 7)),
    "avg_pool3d 2x2x2": ([2, 64, 8, 56, 56], lambda x: functional.avg_pool3d(x, 2)),
    "pad 2d, reflect": ([8, 64, 64, 64], lambda x: functional.pad(x, [3] * 4, "reflect")),
    "pad 1d, reflect": ([8, 32, 8192], lambda x: functional.pad(x, [3] * 2, "reflect")),
    "frame 400 / 160": ([16, 48000], lambda x: paddle.signal.frame(x, 400, 160)),
    "frame 400 / 160, axis 0": ([480000], lambda x: paddle.signal.frame(x, 400, 160, 0)),
    "lgamma": ([1024, 1024], paddle.lgamma),
    "masked_select": (MASK.shape, lambda x: paddle.masked_select(x, MASK)),
    "max_pool2d of 16 elements": ([1, 1, 4, 4], lambda x: functional.max_pool2d(x, 2)),
}


def step(shape, function):
    x = paddle.randn(shape).astype("float16")
    x.stop_gradient = False
    dy = paddle.randn(function(x).shape).astype("float16")
    return lambda: paddle.grad(function(x), x, dy)


def through_float32(function, x):
    return function(x.astype("float32")).astype("float16")


def main() -> None:
    stock = {}
    for name, row in ROWS.items():
        try:
            stock[name] = f"{1e3 * interleaved({name: step(*row)}, ROUNDS)[name]:.3g}"
        except RuntimeError as error:
            if "is not registered" not in str(error):
                raise
            stock[name] = "none"
    halfulp.paddle.enable()
    print("| op | x | Paddle's float16 | through float32 | halfulp |\n" + "| --- " * 5 + "|")
    for name, (shape, function) in ROWS.items():
        rival = step(shape, functools.partial(through_float32, function))
        times = interleaved({"float32": rival, "halfulp": step(shape, function)}, ROUNDS)
        cells = [name, list(shape), stock[name], *(f"{1e3 * t:.3g}" for t in times.values())]
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
