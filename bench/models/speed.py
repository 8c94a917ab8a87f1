"""The benchmark's rows for whole models: their time and their peak memory."""

import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch

from models import pretrained, workers
from models.subject import Subject
from scaling import extra_memory

# The size of the batch, and the tokens of any text in it.
FORWARD_SIZES = {
    "smollm2": (1, 128),
    "distilgpt2": (1, 128),
    "minilm": (8, 32),
    "resnet18": (2, 0),
    "whisper": (1, 16),
}
TRAINING_SIZES = FORWARD_SIZES | {"smollm2": (1, 64), "distilgpt2": (1, 64), "minilm": (4, 32)}
PROMPT_TOKENS, NEW_TOKENS = 8, 24
# OpenMP's threads spin for a few milliseconds after a job, which would slow the next process.
REST_SECONDS = 0.01


@dataclass(frozen=True)
class ModelRow:
    model: str
    dtype: str
    task: str

    @property
    def key(self) -> dict[str, str]:
        return asdict(self)

    def __str__(self) -> str:
        return f"{self.model} {self.dtype} {self.task}"


def rows_of(models: list[str]) -> Iterator[ModelRow]:
    for model in models:
        tasks = ["forward", *["generate"] * (model in pretrained.DECODERS), "train"]
        for dtype in ("float16", "bfloat16"):
            yield from (ModelRow(model, dtype, task) for task in tasks)


def _training_step(subject: Subject, batch: int, tokens: int) -> Callable[[], None]:
    if "input_features" in subject.data:
        subject.model.freeze_encoder()  # As is usual in fine-tuning Whisper.
    inputs = subject.inputs(list(range(batch)), tokens)
    optimizer = torch.optim.SGD(subject.model.parameters(), lr=1e-5)

    def step() -> None:
        subject.loss(inputs).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


# A worker holds a model in the row's dtype and in float32.
_load = functools.lru_cache(maxsize=2)(pretrained.load)


def _prepare(row: ModelRow) -> None:
    if row.task == "forward":
        _load.cache_clear()  # An earlier row may have trained the float32 model.
    _load(row.model, row.dtype)


def _job(row: ModelRow) -> Callable[[], Any]:
    subject = _load(row.model, row.dtype)
    subject.model.train(row.task == "train")
    if row.task == "train":
        return _training_step(subject, *TRAINING_SIZES[row.model])
    if row.task == "generate":
        prompt = subject.inputs([0], PROMPT_TOKENS)
        return torch.inference_mode()(lambda: subject.generate(prompt, NEW_TOKENS, logits=False))
    batch, tokens = FORWARD_SIZES[row.model]
    inputs = subject.inputs(list(range(batch)), tokens)
    return torch.inference_mode()(lambda: subject.output(inputs))


def measure(row: ModelRow, with_memory: bool) -> tuple[float, int | None]:
    """In a worker: a run's seconds, and the bytes of the weights and all else that it needs."""
    job = _job(row)
    seconds = 0.0

    def timed() -> None:
        nonlocal seconds
        start = time.perf_counter()
        job()
        seconds = time.perf_counter() - start
        time.sleep(REST_SECONDS)

    if not with_memory:
        timed()
        return seconds, None
    weights = list(_load(row.model, row.dtype).model.parameters())
    for weight in weights:
        weight.count_nonzero()  # Weights that are mapped from a file enter memory here.
    peak = extra_memory(timed) + sum(weight.nbytes for weight in weights)
    return seconds, peak


def _output(row: ModelRow) -> np.ndarray:
    return _job(row)().float().numpy()


class Contest:
    """Runs rows in a worker for each mode. Its clock moves only while a model runs."""

    def __init__(self) -> None:
        self._worker = functools.cache(workers.start)
        self._seconds = 0.0
        self._peaks: dict[tuple[str, ModelRow], int] = {}

    def clock(self) -> float:
        return self._seconds

    def prepare(self, mode: str, row: ModelRow) -> ModelRow:
        """Two workers load the model at once."""
        for loading in [self._worker(it).submit(_prepare, row) for it in (mode, "stock")]:
            loading.result()
        return row

    def _run(self, mode: str, row: ModelRow) -> None:
        is_first = (mode, row) not in self._peaks
        seconds, peak = self._worker(mode).submit(measure, row, is_first).result()
        self._seconds += seconds
        self._peaks.setdefault((mode, row), peak)

    def contender(self, mode: str, dtype: str | None = None) -> Callable[[ModelRow], Any]:
        return lambda row: functools.partial(
            self._run, mode, replace(row, dtype=dtype or row.dtype)
        )

    def peaks(self, mode: str, row: ModelRow) -> dict[str, Any]:
        modes = {"halfulp": mode, "pytorch": "stock"}
        found = {name: self._peaks.get((it, row)) for name, it in modes.items()}
        return {"peak bytes": {name: peak for name, peak in found.items() if peak}}

    def verify(self, mode: str, row: ModelRow) -> None:
        """Only catches a model that is broken. tests/python/test_torch_models.py is strict."""
        if row.task != "forward":
            return
        ours = self._worker(mode).submit(_output, row)
        wide = self._worker("stock").submit(_output, replace(row, dtype="float32")).result()
        if not np.linalg.norm(ours.result() - wide) < 0.2 * np.linalg.norm(wide):
            raise SystemExit(f"{row}: the output is far from PyTorch's in float32")
