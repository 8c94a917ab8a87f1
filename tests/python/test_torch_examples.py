"""The example models in their small form, the manual's samples and the released names."""

import importlib
import re

import pytest

import halfulp.torch
import manual
from public_api import assert_as_released

SESSIONS = manual.python_sessions(with_paddle=False)


@pytest.mark.parametrize(
    ("name", "pools"), [("torch_resnet", 2), ("torch_inception", 7), ("torch_video", 4)]
)
def test_model(name, pools, capsys, monkeypatch):
    monkeypatch.syspath_prepend(manual.ROOT / "examples" / "models")
    importlib.import_module(name).main(small=True, rounds=1)
    output = capsys.readouterr().out
    assert f"took {pools} pools" in output
    assert not re.search("passed on .*pool", output)
    assert name != "torch_resnet" or re.search("shows: .*(cat|tabby)", output)
    off, on = map(float, re.search(r"pools' gradients\W+(\S+)\W+(\S+)", output).groups())
    assert on < off
    assert on <= 2**-8  # One rounding to bfloat16.


@pytest.mark.parametrize("page", SESSIONS)
def test_the_manuals_samples(page):
    try:
        manual.run(SESSIONS[page])
    finally:
        halfulp.torch.disable()


def test_nothing_released_has_changed():
    assert_as_released("torch")
