"""Runs a bfloat16 PyTorch model with halfulp off and on, and prints the times and the errors."""

import argparse
import contextlib
import copy
import timeit

import torch
from rich.console import Console
from rich.table import Table
from torch.nn import functional
from torch.overrides import TorchFunctionMode

import halfulp


def options(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--small", action="store_true", help="a size that runs in a second or two")
    parser.add_argument("--rounds", type=int, default=3, help="how often to time each thing")
    return parser.parse_args()


class Pools(TorchFunctionMode):
    """Collects each call of a pool, with its input and the gradient that reaches its result."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if "pool" in function.__name__:
            x = args[0].detach().clone()

            def keep(dy):
                self.calls.append((lambda x: function(x, *args[1:], **kwargs or {}), x, dy.clone()))

            result.register_hook(keep)
        return result


def gradients(model, x, labels):
    model.zero_grad()
    functional.cross_entropy(model(x).double(), labels).backward()
    return [parameter.grad for parameter in model.parameters()]


def pool_gradients(calls, dtype):
    results = []
    for pool, x, dy in calls:
        x = x.detach().to(dtype).requires_grad_()
        results += torch.autograd.grad(pool(x), x, dy.to(dtype))
    return results


def relative_error(tensors, exact):
    got, exact = (torch.cat([t.double().flatten() for t in each]) for each in (tensors, exact))
    return f"{(got - exact).norm() / exact.norm():.2e}"


def timed(job, states, rounds):
    """The best times off and on, taken in turn, and their ratio."""
    times = {name: [] for name in states}
    for turn in range(rounds):
        for name in sorted(states, reverse=turn % 2 == 1):
            with states[name]():
                times[name].append(timeit.timeit(job, number=1))
    off, on = min(times["off"]), min(times["on"])
    return f"{off * 1e3:.2f} ms", f"{on * 1e3:.2f} ms", f"{off / on:.2f}x"


def compare(title, model, x, labels, rounds, off=contextlib.nullcontext):
    """`off` gives the context for running without halfulp."""
    model, x = model.bfloat16().train(), x.bfloat16()
    states = {"off": off, "on": halfulp.torch.enabled}
    halfulp.torch.counts(reset=True)
    with halfulp.torch.enabled(), Pools() as pools:
        gradients(copy.deepcopy(model), x, labels)
    taken, passed_on = halfulp.torch.counts()

    served, trained = copy.deepcopy(model).eval(), copy.deepcopy(model)
    optimizer = torch.optim.SGD(trained.parameters(), lr=1e-4)

    def train():
        gradients(trained, x, labels)
        optimizer.step()

    @torch.inference_mode()
    def pool_forward():
        for pool, pooled, _ in pools.calls:
            pool(pooled)

    table = Table("", "off", "on", "gain", title=title)
    for name, job, count in [
        ("pools, inference", pool_forward, 5 * rounds),
        ("whole inference", torch.inference_mode()(lambda: served(x)), rounds),
        ("pools, training", lambda: pool_gradients(pools.calls, x.dtype), 5 * rounds),
        ("whole training step", train, rounds),
    ]:
        table.add_row(name, *timed(job, states, count))
    for name, job in [
        ("the pools'", lambda dtype: pool_gradients(pools.calls, dtype)),
        ("the weights'", lambda t: gradients(copy.deepcopy(model).to(t), x.to(t), labels)),
    ]:
        errors, exact = [], job(torch.float64)
        for state in states.values():
            with state():
                errors.append(relative_error(job(x.dtype), exact))
        table.add_row(f"error of {name} gradients", *errors)
    Console().print(table)
    pooled = sum(count for name, count in taken.items() if "pool" in name)
    print(f"In one step halfulp took {pooled} pools and {taken.total() - pooled} other calls.")
    for (name, reason), count in passed_on.items():
        print(f"It passed on {count} of {name}: {reason}.")
