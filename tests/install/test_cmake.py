"""The C++ library as a dependency of the programs in the docs."""

import re
import shutil

import pytest
from binaries import assert_needs_only_the_system_and_mpfr, exports

import manual
import public_api

(PROJECT,) = manual.samples("cmake", "docs/cpp.md")
(PROGRAM,) = manual.samples("cpp", "docs/cpp.md")
(CUDA_PROGRAM,) = manual.samples("cpp", "docs/cuda.md")


def install(clone, home, options=""):
    """Deletes the clone, so that nothing can lean on it."""
    configure = "cmake -S . -B build/lib"
    assert configure in manual.shell_commands("docs/install.md")
    clone.run(f"{configure} {options} $CMAKE_ARGS")
    clone.as_documented("cmake --build build/lib")
    clone.as_documented('cmake --install build/lib --prefix "$HOME/.local"', HOME=str(home))
    shutil.rmtree(clone.folder)
    return home / ".local"


def build(shell, folder, project, program, options, into="build"):
    """Returns the command that runs the program."""
    folder.mkdir()
    (folder / "CMakeLists.txt").write_text(project)
    (folder / "main.cc").write_text(program.code)
    shell.at(folder).run(f"cmake -S . -B {into} {options}; cmake --build {into}")
    return f"env -i {folder / into / 'halve'}"


def test_static(clone, shell, tmp_path, version):
    prefix = install(clone, tmp_path)
    assert (prefix / "share" / "doc" / "halfulp" / "THIRD_PARTY_NOTICES").exists()
    assert [path.name for path in prefix.glob("lib*/libhalfulp*")] == ["libhalfulp.a"]
    project = PROJECT.code.replace("halfulp REQUIRED", f"halfulp {version} EXACT REQUIRED")
    program = build(shell, tmp_path / "user", project, PROGRAM, f"-DCMAKE_PREFIX_PATH={prefix}")
    assert shell.run(program).splitlines() == PROGRAM.promised() != []
    for header in (prefix / "include" / "halfulp").iterdir():
        strict = "-std=c++20 -fsyntax-only -Wall -Wextra -Wpedantic -Werror"
        shell.run(f"echo '#include <{header}>' | c++ {strict} -I{prefix / 'include'} -xc++ -")


def test_shared(clone, shell, tmp_path, version, with_cuda):
    prefix = install(clone, tmp_path, "-DBUILD_SHARED_LIBS=ON")
    (library,) = prefix.glob(f"lib*/libhalfulp.so.{version.rpartition('.')[0]}")
    assert_needs_only_the_system_and_mpfr(library)

    marked = (re.search(r"HALFULP_API .*?(\w+)(\(| :)", fact) for fact in public_api.cpp_facts())
    names = [re.match(r"(?:\w+ (?:name )?for )?halfulp::(\w+)", it) for it in exports(library)]
    assert all(names)
    never_thrown = set() if with_cuda else {"CudaError"}
    assert {name[1] for name in names} == {name[1] for name in marked if name} - never_thrown

    without = "-DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"
    options = f"-DCMAKE_PREFIX_PATH={prefix} {without}"
    program = build(shell, tmp_path / "user", PROJECT.code, PROGRAM, options)
    assert shell.run(program).splitlines() == PROGRAM.promised()


def test_as_a_subdirectory(clone, tmp_path):
    project = PROJECT.code.replace(
        "find_package(halfulp REQUIRED)", "add_subdirectory(../halfulp it)"
    )
    # Its objects have other paths, so ccache cannot help.
    options = "-G Ninja -DCMAKE_BUILD_TYPE=Release $CMAKE_ARGS -DHALFULP_CPU_TARGETS=scalar"
    program = build(clone, tmp_path / "user", project, PROGRAM, options, "../halfulp/build/user")
    assert clone.run(program).splitlines() == PROGRAM.promised()


def test_the_cuda_sample(clone, shell, tmp_path, with_cuda):
    if not with_cuda:
        pytest.skip("built without CUDA")
    options = f"-DCMAKE_PREFIX_PATH={install(clone, tmp_path)}"
    project = PROJECT.code + "target_link_libraries(halve PRIVATE CUDA::cudart_static)"
    program = build(shell, tmp_path / "user", project, CUDA_PROGRAM, options)
    if not shutil.which("nvidia-smi"):
        pytest.skip("it compiles and links, but running it needs a GPU")
    assert shell.run(program).splitlines() == CUDA_PROGRAM.promised() != []
