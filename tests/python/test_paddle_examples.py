"""The example, the manual's samples and the released names, for Paddle."""

import runpy

import pytest

import manual
from public_api import assert_as_released

SESSIONS = manual.python_sessions(with_paddle=True)


def test_spectrogram_loss():
    example = runpy.run_path(
        str(manual.ROOT / "examples" / "models" / "paddle_spectrogram_loss.py")
    )
    rows = example["compare"](batch=1, samples=3000, rounds=1)
    assert rows["on"]["loss"] == rows["off"]["loss"] > 0
    # "On" rounds to bfloat16 five times on the way back, each time by at most 2^-8.
    assert 0 < rows["off"]["gradient error"] < rows["on"]["gradient error"] < 5 * 2**-8


@pytest.mark.parametrize("page", SESSIONS)
def test_the_manuals_samples(page):
    manual.run(SESSIONS[page])


def test_nothing_released_has_changed():
    assert_as_released("paddle")
