"""The example models run in their small form, with every pool on halfulp."""

import importlib
import re
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("name", "pools"), [("torch_resnet", 2), ("torch_inception", 7), ("torch_video", 4)]
)
def test_model(name, pools, capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "models")
    importlib.import_module(name).main(small=True, rounds=1)
    output = capsys.readouterr().out
    assert f"took {pools} calls, and passed on 0" in output
    assert name != "torch_resnet" or re.search("shows: .*(cat|tabby)", output)
    off, on = map(float, re.search(r"pools' gradients\W+(\S+)\W+(\S+)", output).groups())
    assert on < off
    assert on <= 2**-8  # One rounding to bfloat16.
