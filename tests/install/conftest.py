"""A clean clone and a clean shell, outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import nanobind
import pytest

import manual


class Shell:
    """Runs commands in `folder`, with nothing of the checkout's virtual environment."""

    def __init__(self, folder, environment):
        self.folder = folder
        self.environment = environment

    def run(self, command, **variables):
        result = subprocess.run(
            ["bash", "-ec", command],
            cwd=self.folder,
            env=self.environment | variables,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"
        return result.stdout

    def as_documented(self, command, **variables):
        assert command in manual.shell_commands("docs/install.md")
        return self.run(command, **variables)

    def at(self, folder):
        return Shell(folder, self.environment)

    def in_new_venv(self, folder):
        self.run(f"{sys.executable} -m venv {folder}")
        path = f"{folder / 'bin'}:{self.environment['PATH']}"
        return Shell(self.folder, self.environment | {"PATH": path})


@pytest.fixture(scope="session")
def shell(tmp_path_factory):
    """Every build is two folders below its source, so that ccache compiles each file only once."""
    base = tmp_path_factory.getbasetemp()
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "VIRTUAL_ENV")}
    path = [it for it in os.environ["PATH"].split(":") if Path(it) != Path(sys.prefix, "bin")]
    return Shell(
        base,
        # pip's builds say g++ where CMake's say c++, and ccache takes those for two compilers.
        {"CCACHE_DIR": str(manual.ROOT / "build" / "ccache"), "CXX": "g++"}
        | environment
        | {
            "PATH": ":".join(path),
            "TMPDIR": str(tmp_path_factory.mktemp("tmp")),
            "PIP_NO_CACHE_DIR": "1",
            "CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count()),
            "SKBUILD_BUILD_DIR": "build/pip",
            "CCACHE_BASEDIR": str(base),
            "CCACHE_NOHASHDIR": "1",
            # Otherwise ccache declines every source that has a precompiled header.
            "CCACHE_SLOPPINESS": "pch_defines,time_macros,include_file_mtime,include_file_ctime",
            "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
            "CMAKE_CUDA_COMPILER_LAUNCHER": "ccache",
        },
    )


@pytest.fixture(scope="session")
def one_nanobind():
    """pip would fetch it to a new folder for each build, and ccache would miss on the bindings."""
    given = os.environ.get("CMAKE_ARGS", "")
    return {"CMAKE_ARGS": f"{given} -Dnanobind_DIR={nanobind.cmake_dir()}"}


@pytest.fixture(scope="session")
def repository(shell, tmp_path_factory):
    """The working tree as it would be committed."""
    folder = tmp_path_factory.mktemp("repository")
    names = shell.at(manual.ROOT).run("git ls-files --cached --others --exclude-standard")
    for name in names.splitlines():
        if (manual.ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(manual.ROOT / name, folder / name)
    who = "-c user.name=test -c user.email=test@example.org -c commit.gpgsign=false"
    shell.at(folder).run(f"git init; git add .; git {who} commit -m Everything")
    return folder


@pytest.fixture
def clone(shell, repository, tmp_path):
    shell.run(f"git clone {repository} {tmp_path / 'halfulp'}")
    return shell.at(tmp_path / "halfulp")


@pytest.fixture(scope="session")
def version():
    return re.search(
        r"project\(halfulp VERSION (\S+)", (manual.ROOT / "CMakeLists.txt").read_text()
    )[1]


@pytest.fixture(scope="session")
def with_cuda():
    return "-DHALFULP_CUDA=ON" in os.environ.get("CMAKE_ARGS", "")
