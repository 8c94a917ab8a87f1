"""Checks two softmax kernels against a float64 reference: PyTorch's, and one in half throughout."""

import numpy as np
import torch

from halfulp.testing import Reference, check


def softmax(x):
    exp = np.exp(x - x.max(-1, keepdims=True))
    return exp / exp.sum(-1, keepdims=True)


def softmax_grad(grad_out, x):
    y = softmax(x)
    return y * (grad_out - (grad_out * y).sum(-1, keepdims=True))


def through_float32(x):
    return torch.softmax(x.float(), -1).to(x.dtype)


def in_half(x):
    exp = torch.exp(x - x.amax(-1, keepdim=True))
    return exp / exp.sum(-1, keepdim=True)


if __name__ == "__main__":
    reference = Reference(softmax, grad=softmax_grad)
    for kernel in (through_float32, in_half):
        print(f"== {kernel.__name__}")
        print(check(reference, kernel, dtype="bfloat16", level="fp32"))
