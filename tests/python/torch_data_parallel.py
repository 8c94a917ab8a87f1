"""One of two DistributedDataParallel workers, on gloo over loopback. Takes its rank and a path."""

import copy
import os
import sys

import torch
from torch import distributed, nn

import halfulp


def gradients(model, x):
    model.zero_grad()
    model(x).float().square().sum().backward()
    return [parameter.grad.clone() for parameter in model.parameters()]


def main(rank, rendezvous):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{rendezvous}", world_size=2, rank=rank)
    halfulp.torch.enable()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv3d(2, 4, 3, padding=1, padding_mode="reflect"),
        nn.MaxPool3d(3, 1, 1),
        nn.AvgPool3d(3, 2, 1),
        nn.AdaptiveAvgPool3d(2),
        nn.Flatten(),
        nn.Linear(32, 3),
    ).bfloat16()
    halves = torch.randn(2, 3, 2, 6, 7, 8).bfloat16()
    first, second = (gradients(copy.deepcopy(model), half) for half in halves)
    shared = gradients(nn.parallel.DistributedDataParallel(model), halves[rank])
    for a, b, average in zip(first, second, shared, strict=True):
        assert not torch.equal(a, b)
        assert torch.equal(average, (a + b) / 2)
    taken = halfulp.torch.counts().taken
    assert taken.total() - taken["sum"] == 12
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
