"""The `halfulp` command. `info` works without the `testing` extra."""

import argparse
import importlib.util
from collections.abc import Sequence
from pathlib import Path

import halfulp
from halfulp import _native

_TESTING_EXTRA = ("gmpy2", "rich", "matplotlib")
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    parser = argparse.ArgumentParser("halfulp", description="Exactly rounded half-precision ops.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print the version, SIMD targets, threads and supported ops")
    audit = commands.add_parser(
        "audit",
        help="check a framework's own float16 and bfloat16 kernels",
        description="Checks a framework's own float16 and bfloat16 kernels against exact results.",
        epilog="Exit status: 1 if a kernel is below the level, 2 if the audit cannot start.",
    )
    _add_audit_options(audit)
    options = parser.parse_args(argv)
    if options.command == "info":
        print(_info())
        return 0

    if not all(map(importlib.util.find_spec, _TESTING_EXTRA)):
        audit.error('the testing extra is missing; install it with: pip install "halfulp[testing]"')
    from .testing._audit import command

    try:
        return command.run(options, audit.error)
    except KeyboardInterrupt:
        return _INTERRUPTED


def _add_audit_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("framework", choices=("torch", "paddle", "jax", "onnxruntime", "halfulp"))
    add("--op", action="append", help="audit only this op; may be repeated")
    add("--dtype", action="append", choices=("float16", "bfloat16"), help="default: both")
    add("--device", default="cpu", help="default: cpu")
    add("--seed", type=int, default=0, help="picks the data and the random shapes; default: 0")
    add(
        "--level",
        choices=("rounded", "fp32"),
        default="fp32",
        help="the level that every kernel must meet for exit status 0; default: fp32",
    )
    add("--json", type=Path, metavar="FILE", help="also write the results as JSON")
    add("--plot", type=Path, metavar="FILE", help="also draw them (.png, .svg, .pdf)")


def _info() -> str:
    supported: dict[tuple[str, str], list[str]] = {}
    for op, device, dtype in _native.supported_ops():
        supported.setdefault((op, device), []).append(dtype)
    rows = [("op", "device", ["dtypes"]), *((*key, dtypes) for key, dtypes in supported.items())]
    width = max(len(op) for op, _, _ in rows)
    return "\n".join(
        [
            f"halfulp {halfulp.__version__}",
            f"CPU target: {halfulp.cpu_target()} (available: {', '.join(halfulp.cpu_targets())})",
            f"threads: {_native.thread_count()}",
            "",
            *(f"{op:{width}}  {device:6}  {' '.join(dtypes)}" for op, device, dtypes in rows),
        ]
    )
