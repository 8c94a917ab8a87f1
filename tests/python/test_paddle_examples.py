import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_spectrogram_loss():
    example = runpy.run_path(str(ROOT / "examples" / "models" / "paddle_spectrogram_loss.py"))
    rows = example["compare"](batch=1, samples=3000, rounds=1)
    assert rows["on"]["loss"] == rows["off"]["loss"] > 0
    # "On" rounds to bfloat16 five times on the way back, each time by at most 2^-8.
    assert 0 < rows["off"]["gradient error"] < rows["on"]["gradient error"] < 5 * 2**-8


def test_the_manuals_samples(capsys):
    samples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "paddle.md").read_text(), re.S)
    for sample in samples:
        exec(sample, {})
    promised = re.findall(r"print\(.*\)  # (.*)", "".join(samples))
    assert capsys.readouterr().out.splitlines() == promised != []
