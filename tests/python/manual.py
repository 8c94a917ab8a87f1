"""Finds and runs the samples in the README and the docs."""

import contextlib
import io
import itertools
import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


class Sample(NamedTuple):
    page: Path
    language: str
    code: str
    line: int
    # A block of text that comes straight after it.
    shown: str | None

    def promised(self):
        """The lines that it prints: that text, or else the comment after each print."""
        if self.shown:
            return self.shown.splitlines()
        return re.findall(r"\bprintf?\(.*\);?  (?:#|//) (.*)", self.code)


def samples(language=None, page=None):
    found = []
    for path in [ROOT / page] if page else PAGES:
        text = path.read_text()
        for block in re.finditer(r"^```(\w*)\n(.*?)^```$", text, re.M | re.S):
            shown = re.match(r"\s+```text\n(.*?)```", text[block.end() :], re.S)
            line = text.count("\n", 0, block.start(2))
            found.append(Sample(path, block[1], block[2], line, shown and shown[1]))
    return [it for it in found if language in (None, it.language)]


def shell_commands(page=None):
    lines = (line for sample in samples("sh", page) for line in sample.code.splitlines())
    return [re.sub(r"\s+# .*", "", line) for line in lines]


def python_sessions(with_paddle):
    """By page. Later samples may use the earlier ones' names, but Paddle's need a process apart."""
    chosen = (it for it in samples("python") if ("paddle" in it.code) == with_paddle)
    return {page.name: list(its) for page, its in itertools.groupby(chosen, lambda it: it.page)}


def run(session):
    """Also calls the pytest tests that the samples define."""
    scope = {}
    for sample in session:
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile("\n" * sample.line + sample.code, sample.page, "exec"), scope)
        assert output.getvalue().splitlines() == sample.promised(), output.getvalue()
    for test in [item for name, item in scope.items() if name.startswith("test_")]:
        for arguments in _cases(test):
            test(**arguments)


def _cases(test):
    def choices(names, values):
        names = names.split(", ")
        return [dict(zip(names, it if names[1:] else [it], strict=True)) for it in values]

    for parts in itertools.product(*(choices(*mark.args) for mark in test.pytestmark)):
        yield {name: value for part in parts for name, value in part.items()}
