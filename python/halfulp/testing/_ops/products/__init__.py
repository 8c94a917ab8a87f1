"""The entries of the matrix products and the convolutions."""

from .conv import Conv, ConvTranspose
from .matmul import Addmm, Linear, Matmul

PRODUCTS = [
    Matmul(),
    Linear(),
    Addmm(),
    *(entry(rank) for entry in (Conv, ConvTranspose) for rank in (1, 2, 3)),
]
