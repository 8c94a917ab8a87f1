"""The harness's entry for each of halfulp's ops. `base.Op` says what an entry holds."""

from .attention import Attention
from .base import Op
from .compare import AllClose, IsClose
from .convert import Cast, Eye
from .functions import POINTWISE
from .indexed import INDEXED
from .movers import Frame, MaskedSelect, Pad
from .norms import NORMS
from .pooling import POOLS
from .power_and_glu import Glu, Pow
from .products import PRODUCTS
from .reductions import REDUCTIONS
from .resampling import Dropout, Interpolate
from .softmax import SOFTMAX
from .updates import UPDATES

# The audit lists the ops in this order.
OPS: dict[str, Op] = {
    op.name: op
    for op in (
        *POOLS,
        Pad(),
        Frame(),
        Interpolate(),
        Dropout(),
        *POINTWISE,
        Pow(),
        Glu(),
        MaskedSelect(),
        IsClose(),
        AllClose(),
        Eye(),
        Cast(),
        *PRODUCTS,
        *REDUCTIONS,
        *SOFTMAX,
        *UPDATES,
        *INDEXED,
        *NORMS,
        Attention(),
    )
}
