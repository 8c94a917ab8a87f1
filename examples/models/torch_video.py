"""A 3-D video network in bfloat16.

PyTorch has no half `avg_pool3d` on a CPU, so "off" takes that op through float32 and back.
"""

import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch_comparison import compare, options


class AverageInFloat32(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is functional.avg_pool3d:
            return function(args[0].float(), *args[1:], **kwargs or {}).to(args[0].dtype)
        return function(*args, **kwargs or {})


def unit(inputs, outputs):
    """A convolution in space, then one in time."""
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, (1, 3, 3), padding=(0, 1, 1), bias=False),
        nn.Conv3d(outputs, outputs, (3, 1, 1), padding=(1, 0, 0), bias=False),
        nn.BatchNorm3d(outputs),
        nn.ReLU(),
    )


def main(small, rounds):
    torch.manual_seed(0)
    width, shape = (4, (2, 3, 8, 16, 16)) if small else (16, (1, 3, 8, 112, 112))
    model = nn.Sequential(
        unit(3, width),
        nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1)),
        unit(width, 2 * width),
        nn.AvgPool3d(3, 2, 1),
        unit(2 * width, 4 * width),
        nn.AvgPool3d(2),
        nn.AdaptiveAvgPool3d((1, 2, 2)),
        nn.Flatten(),
        nn.Linear(16 * width, 10),
    )
    title = f"3-D video network on {list(shape)}"
    compare(title, model, torch.randn(shape), torch.arange(shape[0]), rounds, AverageInFloat32)


if __name__ == "__main__":
    main(**vars(options(__doc__)))
