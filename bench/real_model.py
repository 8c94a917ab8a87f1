"""Times `linear` on a pretrained language model's activations, weights and gradients.

It also counts the results that each slower tier decides.
"""

import argparse
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from contenders import Problem, with_halfulp
from halfulp import _native
from products.contenders import with_pytorch
from products.rows import DTYPES, rows_of
from products.verify import verify
from timing import interleaved

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 128
LOSS_SCALE = 1024  # As in mixed-precision training, which keeps float16 gradients in range.
# The first and the last block, two between them, and the head.
LAYERS = r"layers\.(0|11|20|29)\.|lm_head"
TIERS = {"product_bounds": "bounds", "product_second_pass": "2nd pass", "product_exact": "exact"}


def layers() -> Iterator[tuple[str, torch.Tensor, torch.Tensor, torch.Tensor]]:
    """Each linear layer's name, dy, x and weight, as the model reads the start of the licence."""
    text = " ".join((Path(__file__).resolve().parents[1] / "LICENSE").read_text().split())
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids[:, :TOKENS]
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    names = {it: name for name, it in model.named_modules() if isinstance(it, torch.nn.Linear)}
    calls = []
    for layer in names:
        layer.register_forward_hook(lambda layer, inputs, y: calls.append((layer, inputs[0], y)))
    loss = LOSS_SCALE * model(tokens, labels=tokens).loss
    gradients = torch.autograd.grad(loss, [y for *_, y in calls])
    for (layer, x, _), dy in zip(calls, gradients, strict=True):
        yield names[layer].removeprefix("model."), dy[0], x[0].detach(), layer.weight.detach()


def problems(only: str) -> Iterator[tuple[str, Problem]]:
    """Each comes with its use: decoding the last token, reading the prompt, or training on it."""
    for name, dy, x, weight in layers():
        uses = {"decode": [None, x[-1:]], "prefill": [None, x], "train": [dy, x]}
        for use, values in uses.items():
            workload = {
                "name": f"{name} {use}",
                "op": "linear",
                "args": {},
                "shapes": [values[1].shape, weight.shape],
                "directions": ["both" if use == "train" else "forward"],
            }
            for row in rows_of([workload]):
                if re.search(only, str(row)):
                    yield use, row.problem([*values, weight])


def _shares(counts: Counter[str]) -> str:
    return "".join(f"{counts[tier] / counts['results']:11.5%}" for tier in TIERS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=LAYERS, help="a regular expression that selects rows")
    options = parser.parse_args()
    heading = "".join(f"{title:>11}" for title in ("/ float32", "/ normal", *TIERS.values()))
    print(
        f"halfulp's time over PyTorch's and over its own on normal data, and the tiers\n{heading}"
    )
    ratios, counts = defaultdict(list), defaultdict(Counter)
    for use, problem in problems(options.only):
        verify(problem)
        calls = {
            "real": with_halfulp(problem),
            "float32": with_pytorch(problem, "float32"),
            "normal": with_halfulp(problem.row.problem()),
        }
        before = Counter(_native.slow_path_counts())
        results = calls["real"]()
        slow = Counter(_native.slow_path_counts()) - before
        slow["results"] = sum(it.numel() for it in (results if use == "train" else [results]))
        seconds = interleaved(calls, rounds=3)
        times = [seconds["real"] / seconds[rival] for rival in ("float32", "normal")]
        ratios[problem.row.dtype, use].append(times)
        counts[problem.row.dtype, use].update(slow)
        print("".join(f"{it:11.2f}" for it in times) + _shares(slow), "", problem.row, flush=True)
    print(f"\ngeometric means, and shares of all results\n{heading}")
    for key in sorted(ratios, key=lambda key: DTYPES.index(key[0])):
        over_float32, over_normal = zip(*ratios[key], strict=True)
        means = "".join(f"{geometric_mean(it):11.2f}" for it in (over_float32, over_normal))
        worst = f"({len(over_normal)} rows, at worst {max(over_normal):.2f} times normal data)"
        print(means + _shares(counts[key]), "", *key, worst)


if __name__ == "__main__":
    main()
