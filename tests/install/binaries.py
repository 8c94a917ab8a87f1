"""What an ELF file needs and offers."""

import re
import subprocess

# No Highway, no CUDA library, no framework and no Python.
SYSTEM_LIBRARIES = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|gomp)|ld-linux.*)\.so\.\d+")
MULTIPRECISION = ("libmpfr.so.6", "libgmp.so.10")


def assert_needs_only_the_system_and_mpfr(path, search_paths=()):
    dynamic = subprocess.check_output(["readelf", "--dynamic", path], text=True)
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic)
    assert "libgomp.so.1" in needed
    assert {name for name in needed if not SYSTEM_LIBRARIES.fullmatch(name)} <= {*MULTIPRECISION}
    assert re.findall(r"\((?:RPATH|RUNPATH)\).*\[(.*)\]", dynamic) == list(search_paths)


def exports(path):
    command = ["nm", "--dynamic", "--defined-only", "--just-symbols", "--demangle", path]
    return subprocess.check_output(command, text=True).splitlines()
