"""Runs clang-tidy on each source of a build, skipping those unchanged since they last passed.

A SIMD source is checked for its widest target, and for the others too if it has branches of the
preprocessor. A CUDA source is checked as the emulator compiles it, as plain C++.
"""

import importlib.util
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

from halfulp._backends import releases

ROOT = Path(__file__).resolve().parents[1]
CHECKED = [ROOT / folder for folder in ("src", "python", "tests", "examples", "scripts")]
INCLUDES = f"-I{ROOT}/include -I{ROOT}/src -I{ROOT}/python/bindings"
NARROW_TARGETS = ("_avx2.dir", "_sse4.dir")
GCC_ONLY = ("-mtune-ctrl", "-fpeel-loops", "-fsanitize", "-Wno-maybe-uninitialized")
# This release does not search the system's headers for findings, which halves its time.
# OpenMP's header is that of g++.
GCC_HEADERS = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
CLANG_TIDY = ("clang-tidy-22", f"--extra-arg=-idirafter{GCC_HEADERS}")


def tidy(build: Path, entry: dict[str, str]) -> bool:
    # clang cannot read g++'s precompiled header. Without it, a missing include shows too.
    words = re.sub(r"-include \S+cmake_pch.hxx", "", entry["command"]).split()
    built = build / words[words.index("-o") + 1]
    # The object file is newer than every header that the source includes.
    passed = built.with_suffix(".tidy") / "passed"
    inputs = built if built.exists() else Path(entry["file"]), ROOT / ".clang-tidy"
    newest = max(path.stat().st_mtime for path in inputs)
    if passed.exists() and passed.stat().st_mtime > newest:
        return True
    passed.parent.mkdir(exist_ok=True)
    for_clang = " ".join(word for word in words if not word.strip('"').startswith(GCC_ONLY))
    (passed.parent / "compile_commands.json").write_text(
        json.dumps([entry | {"command": for_clang}])
    )
    command = [*CLANG_TIDY, "--quiet", "-p", str(passed.parent), entry["file"]]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode == 0:
        passed.touch()
    else:
        print(result.stdout, result.stderr, flush=True)
    return result.returncode == 0


def is_checked(entry: dict[str, str]) -> bool:
    source, command = Path(entry["file"]), entry["command"]
    if any(target in command for target in NARROW_TARGETS):
        return "\n#if" in source.read_text()
    if source.parent.name == "Unity":  # CMake has joined the C++ tests into one source.
        return True
    return "halfulp_cuda.dir" not in command and any(map(source.is_relative_to, CHECKED))


def loose_entries(build: Path) -> list[dict[str, str]]:
    """The benchmark and the tests compile these. PyTorch's package has oneDNN's headers."""
    headers = Path(importlib.util.find_spec("torch").origin).with_name("include")
    flags = f"-std=c++20 -isystem {headers} {INCLUDES}"
    return [
        {
            "directory": str(build.resolve()),
            "file": str(source),
            "command": f"c++ {flags} -o {source.name}.o -c {source}",
        }
        for source in [*ROOT.glob("bench/**/*.cc"), *ROOT.glob("tests/python/*.cc")]
    ]


def bridge_entries(build: Path) -> list[dict[str, str]]:
    """Each bridge is checked as it is compiled at first use, with all its sources as one."""
    entries = []
    # PyTorch and Paddle each need a process of their own.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        futures = [processes.submit(it) for it in (releases.pytorch_bridge, releases.paddle_bridge)]
    for bridge in (future.result() for future in futures):
        whole = build.resolve() / f"{bridge.folder}_bridge.cc"
        included = "".join(
            f'#include "{bridge.folder}/{source.name}"  // NOLINT(bugprone-suspicious-include)\n'
            for source in bridge.sources()
        )
        # The file's name for the bridge changes with its sources, and so this text does too.
        text = f"// {bridge.path().name}\n{included}"
        if not whole.exists() or whole.read_text() != text:
            whole.write_text(text)
        flags = " ".join(["-std=c++20", *bridge.compile_flags(), INCLUDES])
        command = f"c++ {flags} -o {whole.name}.o -c {whole}"
        entries.append({"directory": str(build.resolve()), "file": str(whole), "command": command})
    return entries


def main() -> int:
    build = Path(sys.argv[1])
    entries = json.loads((build / "compile_commands.json").read_text())
    entries = [*bridge_entries(build), *filter(is_checked, entries), *loose_entries(build)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda entry: tidy(build, entry), entries))
    print(f"clang-tidy: {results.count(False)} of {len(results)} sources have findings")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
