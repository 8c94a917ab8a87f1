"""One small call of each native kernel."""

import numpy as np

from samples import FLOAT16

_RNG = np.random.default_rng(0)
X = _RNG.standard_normal((2, 3, 6, 8)).astype(FLOAT16)
_POOLED = X[:, :, :3, :4]
_INDICES = np.broadcast_to(16 * np.arange(3)[:, None] + 2 * np.arange(4), _POOLED.shape)

# The op, its arguments and its keywords.
CALLS = {
    "avg_pool": ("avg_pool2d", (X, 2), {}),
    "avg_pool_backward": ("grad.avg_pool2d", (_POOLED, X, 2), {}),
    "wide avg_pool": ("adaptive_avg_pool1d", (np.tile(X.reshape(1, 1, -1), 9), 1), {}),
    "max_pool": ("max_pool2d", (X, 2), {"return_mask": True}),
    "max_pool_backward": ("grad.max_pool2d", (_POOLED, X, 2), {}),
    "from indices": ("grad.max_pool2d", (_POOLED, X, 2), {"indices": _INDICES}),
    "pad": ("pad", (X, [1, 2], "reflect"), {}),
    "pad_backward": ("grad.pad", (X, X[..., :5], [1, 2], "reflect"), {}),
    "frame": ("frame", (X, 4, 2), {}),
    "frame_backward": ("grad.frame", (X[0, 0], X[0, 0].ravel()[:20], 6, 2), {}),
    "lgamma": ("lgamma", (X,), {}),
    "lgamma_backward": ("grad.lgamma", (X, X), {}),
    "cast": ("cast", (X, "bfloat16"), {}),
    "isclose": ("isclose", (X, X[:1], 0.5), {}),
    "eye": ("eye", (5,), {"like": X}),
    "allclose": ("allclose", (X, X), {}),
    "masked_select": ("masked_select", (X, X > 0), {}),
    "masked_select_backward": ("grad.masked_select", (X[X > 0], X, X > 0), {}),
}


def may_wait(name):
    return name == "allclose" or name.startswith("masked_select")
