"""The ops that the harness knows by name."""

from .base import Op
from .compare import AllClose, IsClose
from .convert import Cast, Eye
from .gamma import Lgamma
from .movers import Frame, MaskedSelect, Pad
from .pooling import Pool

_POOLS = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool")

OPS: dict[str, Op] = {
    op.name: op
    for op in (
        *(Pool(f"{family}{rank}d") for family in _POOLS for rank in (1, 2, 3)),
        Pad("pad"),
        Frame("frame"),
        Lgamma("lgamma"),
        MaskedSelect("masked_select"),
        IsClose("isclose"),
        AllClose("allclose"),
        Eye("eye"),
        Cast("cast"),
    )
}
