"""The `audit` command, once its options are parsed."""

import importlib.util
import json
import os
from argparse import Namespace
from collections.abc import Callable
from typing import NoReturn

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from .._case import DTYPES
from .._ops import OPS
from .._report import meets
from .plot import FILE_TYPES, plot
from .run import StartError, audit, tasks
from .subjects import SUBJECTS, Subject
from .table import table

_WIDTH_IN_A_FILE = 120


def run(options: Namespace, refuse: Callable[[str], NoReturn]) -> int:
    """Returns the exit status. `refuse` ends the program over a usage error."""
    subject = SUBJECTS[options.framework]
    if problem := _usage_problem(options, subject):
        refuse(problem)
    ops = [op for op in OPS if not options.op or op in options.op]
    dtypes = [dtype for dtype in DTYPES if not options.dtype or dtype in options.dtype]
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    try:
        with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
            bar = progress.add_task(f"Auditing {subject.name}", total=len(tasks(ops, dtypes)))
            document = audit(
                subject,
                ops,
                dtypes,
                device=options.device,
                seed=options.seed,
                on_row=lambda row: progress.advance(bar),
            )
    except StartError as error:
        refuse(str(error))

    if options.json:
        options.json.write_text(json.dumps(document, indent=2) + "\n")
    if options.plot:
        plot([document], options.plot)
    console = Console(width=None if Console().is_terminal else _WIDTH_IN_A_FILE)
    with console.capture() as text:  # On a closed pipe rich exits with 1, which is a verdict here.
        console.print(table(document))
    print(text.get(), end="")
    return int(not all(meets(row["verdict"], options.level) for row in document["results"]))


def _usage_problem(options: Namespace, subject: Subject) -> str | None:
    """Found before the audit, so that a typing mistake does not cost its minute."""
    if unknown := [op for op in options.op or () if op not in OPS]:
        return f"unknown op {unknown[0]!r}; choose from {', '.join(OPS)}"
    if options.seed < 0:
        return f"--seed must not be negative; got {options.seed}"
    for path in filter(None, (options.json, options.plot)):
        place = path if path.exists() else path.parent
        if path.is_dir() or not path.parent.is_dir() or not os.access(place, os.W_OK):
            return f"cannot write the file {str(path)!r}"
    if options.plot and options.plot.suffix[1:].lower() not in FILE_TYPES:
        return f"--plot needs a picture's suffix, such as .png or .svg; got {str(options.plot)!r}"
    absent = [it for name, it in subject.packages.items() if not importlib.util.find_spec(name)]
    if absent:
        return f"{absent[0]} is not installed; install it with: pip install {' '.join(absent)}"
    return None
