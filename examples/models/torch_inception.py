"""An Inception-style network in bfloat16, whose blocks average overlapping 3x3 windows."""

import torch
from torch import nn
from torch_comparison import compare, options


def unit(inputs, outputs, size, stride=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Block(nn.Module):
    """Four branches side by side, each a quarter as wide as the result."""

    def __init__(self, inputs, outputs):
        super().__init__()
        width = outputs // 4
        self.branches = nn.ModuleList(
            [
                unit(inputs, width, 1),
                nn.Sequential(unit(inputs, width, 1), unit(width, width, 3)),
                nn.Sequential(unit(inputs, width, 1), unit(width, width, 3), unit(width, width, 3)),
                nn.Sequential(nn.AvgPool2d(3, 1, 1), unit(inputs, width, 1)),
            ]
        )

    def forward(self, x):
        return torch.cat([branch(x) for branch in self.branches], 1)


def main(small, rounds):
    torch.manual_seed(0)
    width, shape = (8, (2, 3, 32, 32)) if small else (64, (2, 3, 224, 224))
    model = nn.Sequential(
        unit(3, width, 3, 2),
        nn.MaxPool2d(3, 2, 1),
        Block(width, width),
        Block(width, 2 * width),
        nn.MaxPool2d(3, 2, 1),
        Block(2 * width, 2 * width),
        Block(2 * width, 4 * width),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(4 * width, 10),
    )
    title = f"Inception-style network on {list(shape)}"
    compare(title, model, torch.randn(shape), torch.arange(shape[0]), rounds)


if __name__ == "__main__":
    main(**vars(options(__doc__)))
