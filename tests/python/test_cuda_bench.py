"""As much of the CUDA benchmark as can run without a GPU: CPU tensors, and a host's clock."""

import argparse
import time

import pytest
import torch

import cudnn_pooling
import run_cuda
from contenders import Problem, halfulp_op
from rows import named_workloads, rows_of


class HostEvent:
    def __init__(self, enable_timing):
        self.synchronize = lambda: None

    def record(self):
        self.time = time.perf_counter()

    def elapsed_time(self, end):
        return 1e3 * (end.time - self.time)


def small(workload):
    """Only the leading axes shrink, so that the windows still fit."""
    shape = workload["shape"]
    shape = [2, 2, *(min(n, 13) for n in shape[2:])] if len(shape) > 2 else [2, 800][-len(shape) :]
    mask = workload.get("mask", {"shape": shape})
    mask_shape = [min(pair) for pair in zip(mask["shape"], shape, strict=True)]
    return workload | {"shape": shape, "mask": {"shape": mask_shape, "density": 0.5}}


ROWS = [row for row in rows_of(list(map(small, named_workloads()))) if row.dtype == "bfloat16"]


def test_every_row_is_checked_and_timed_at_both_sizes(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "Event", HostEvent)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: None)
    monkeypatch.setattr(run_cuda, "with_cudnn", lambda problem: None)
    monkeypatch.setattr(run_cuda, "CALLS_PER_TURN", 1)
    options = argparse.Namespace(rounds=1, eager=False)
    results = []
    for row in ROWS:
        results += run_cuda.measure(row, 3 * Problem.of(row).bytes_moved(), options, "cpu")
    assert [result["batches"] for result in results] == [1, 3] * len(ROWS)
    run_cuda.print_summary(results)
    assert f"in the geometric mean of {len(ROWS)}\n  rows under 0.67" in capsys.readouterr().out


def test_a_wrong_result_stops_the_benchmark():
    problem = Problem.of(ROWS[0])
    with pytest.raises(SystemExit, match="differs from the CPU's"):
        run_cuda.require_same_bits(problem, -halfulp_op(ROWS[0])(*problem.inputs), 1, "cpu")


def test_cudnn_is_given_the_same_windows():
    if torch.version.cuda is None:
        pytest.skip("this PyTorch ships no cuDNN")
    for row in ROWS:
        if "pool" in row.op and row.workload["name"] != "pspnet_avg":
            (x,) = row.inputs()
            assert cudnn_pooling.output_shape(row, x) == halfulp_op(row)(x).shape
