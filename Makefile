# `make demo`, `make test` and `make bench` each do their own set-up.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
BUILD := build/dev
export HALFULP_CACHE_DIR ?= $(abspath build/bridges)

# The tests cover the CUDA kernels wherever there is an nvcc. OFF leaves them out.
TESTED_CUDA := $(or $(HALFULP_CUDA),$(if $(shell command -v nvcc),ON,OFF))
HALFULP_CUDA ?= AUTO
# One architecture keeps the build short. Later GPUs run its PTX.
CUDA_ARCHITECTURES := 80

BUILD_PACKAGES := g++ cmake ninja-build libhwy-dev libmpfr-dev python3-dev python3-venv
LINT_PACKAGES := clang-format clang-tidy-22
BROWSER_PACKAGES := chromium chromium-driver

CXX_FILES = $(shell find include src python/bindings tests bench examples scripts -name '*.h' -o -name '*.cc' -o -name '*.cu' -o -name '*.cuh')
PYTEST := $(BIN)/python -m pytest -q
PADDLE_TESTS = $(shell find tests/python -name 'test_*paddle*.py')
# For the CUDA emulator. Python itself is not built with the sanitizer, and keeps memory at exit.
UNDER_ASAN = LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) libstdc++.so.6" ASAN_OPTIONS=detect_leaks=0

# LLVM's OpenMP leaks when the team that it keeps changes size.
OPENMP := OMP_WAIT_POLICY=passive KMP_HOT_TEAMS_MAX_LEVEL=0
# A C++ suite whose name starts with Full is like a Python test that is marked `full`.
CTEST = $(OPENMP) ctest --output-on-failure $(if $(MARKS),-E ^Full) --test-dir
CXX_TESTS := -DHALFULP_BUILD_TESTS=ON -DHALFULP_WERROR=ON -DHALFULP_CUDA=OFF
HIGHWAY := build/highway
HEADERS := build/headers
ARM := $(abspath build/arm)
FOR_ARM := cmake -G Ninja --toolchain $(abspath cmake/aarch64.cmake) -DCMAKE_INSTALL_MESSAGE=NEVER

CLANG_PACKAGES := cmake ninja-build libgtest-dev clang libclang-rt-dev libomp-dev llvm
# The headers of a current Highway. Debian's are of 1.0.3, the oldest that halfulp takes.
NEW_HIGHWAY ?= build/conda/include
SANITIZE := build/sanitize
CORPUS := build/corpus
FUZZ_SECONDS ?= 1200
RUNNABLE_TARGETS = $(shell grep -qw -e avx512bw -e asimd /proc/cpuinfo && echo all || echo 'avx2;sse4')
CLANG_FRONT_END := -DCMAKE_CXX_FLAGS_RELEASE='-emit-llvm -Xclang -disable-llvm-passes'
# Takes a name, a compiler, Highway's headers and more options.
compile_simd = cmake -G Ninja -B build/compilers/$1 -DHALFULP_WERROR=ON -DHALFULP_CUDA=OFF \
  -DCMAKE_CXX_COMPILER=$2 -DHWY_INCLUDE_DIR=$3 $4 && cmake --build build/compilers/$1 -t halfulp_simd

GPU_BUILD := build/gpu
ON_GPU := PYTHONPATH=$(abspath $(GPU_BUILD))/site:$$PYTHONPATH PYTHONUNBUFFERED=1
# The PTX test reads only the build of `make test`, which is not compressed.
GPU_PYTEST := $(PYTHON) -m pytest -q --gpu --ignore tests/cuda/test_ptx.py
SANITIZER_TOOLS ?= memcheck racecheck synccheck
# Without PyTorch's pool, each array is an allocation whose ends the tool knows.
UNDER_SANITIZER := PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1

# Each suite is a process of its own, as PyTorch and Paddle need. Two checks run at a time, the
# longest first. Threads that spin would take the core from the other.
SUITES := suite-core suite-paddle suite-torch suite-emulated suite-cpp
LINTERS := lint-python lint-cpp
SIDE_BY_SIDE := OMP_WAIT_POLICY=passive $(MAKE) -k -j2 --output-sync --no-print-directory
MARKS := not full

.PHONY: demo test test-full bench install build prepare-torch prepare-paddle lint format clean
.PHONY: sanitize fuzz configure-sanitize test-compilers test-install test-large test-arm test-every-float
.PHONY: $(SUITES) $(LINTERS) test-cuda bench-cuda build-cuda highway headers

demo: install
	$(BIN)/python examples/demo.py

test: build $(VENV)/.test
	$(SIDE_BY_SIDE) $(SUITES) $(LINTERS)

test-full: CUDA_ARCHITECTURES := 80-real;90
test-full: lint test-compilers test-install
	@scripts/apt-install $(BROWSER_PACKAGES)
	$(SIDE_BY_SIDE) $(SUITES) MARKS=

suite-core: prepare-torch
	$(PYTEST) -m '$(MARKS)' --ignore-glob='*/test_*paddle*.py' --ignore-glob='*/test_torch*.py'

suite-torch: prepare-torch
	$(PYTEST) -m '$(MARKS)' tests/python/test_torch*.py

# Paddle reports a crash on descriptor 2, which pytest would otherwise capture and lose.
suite-paddle: prepare-paddle
	$(PYTEST) -m '$(MARKS)' --capture=sys $(PADDLE_TESTS)

suite-emulated:
	$(UNDER_ASAN) $(PYTEST) -m '$(MARKS)' --capture=sys tests/cuda

suite-cpp:
	$(CTEST) $(BUILD)

prepare-torch prepare-paddle: prepare-%:
	$(BIN)/halfulp prepare $*

# Without these, large results would measure the allocator's page faults.
bench: install $(VENV)/.test
	MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000 $(BIN)/python bench/run.py $(ARGS)

# An editable install. With -v, pip shows the count of compiled files. It takes the CUDA option and
# whether to build the C++ tests and the emulator.
install_with = $(BIN)/pip install -v --no-build-isolation --no-deps -e . -C build-dir=$(BUILD) \
  -C cmake.define.HALFULP_WERROR=ON -C cmake.define.HALFULP_CUDA=$1 \
  -C cmake.define.HALFULP_BUILD_TESTS=$2 -C cmake.define.HALFULP_BUILD_EMULATOR=$2 \
  -C 'cmake.define.CMAKE_CUDA_ARCHITECTURES=$(CUDA_ARCHITECTURES)'

install: $(VENV)/.demo
	$(call install_with,$(HALFULP_CUDA),OFF)

build: $(VENV)/.demo
	@scripts/apt-install libgtest-dev
	$(call install_with,$(TESTED_CUDA),ON)

lint: build $(VENV)/.test
	$(SIDE_BY_SIDE) $(LINTERS)

lint-python:
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy

lint-cpp:
	@scripts/apt-install $(LINT_PACKAGES)
	@echo clang-format; clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/python scripts/tidy.py $(BUILD)

format: $(VENV)/.test
	clang-format -i $(CXX_FILES)
	$(BIN)/ruff format .

sanitize: configure-sanitize
	cmake --build $(SANITIZE)
	$(CTEST) $(SANITIZE) -j2

fuzz: configure-sanitize
	cmake --build $(SANITIZE) --target halfulp_fuzzer
	mkdir -p $(CORPUS)
	$(OPENMP) $(SANITIZE)/tests/cpp/halfulp_fuzzer $(CORPUS) -artifact_prefix=build/ \
	  -max_total_time=$(FUZZ_SECONDS) -max_len=256 -len_control=0 -timeout=120 \
	  -entropic_scale_per_exec_time=1 -print_funcs=0 $(ARGS)

# One build serves both, and also shows that clang and a current Highway give the same bits.
configure-sanitize: $(NEW_HIGHWAY)/hwy
	@scripts/apt-install $(CLANG_PACKAGES)
	cmake -G Ninja -B $(SANITIZE) $(CXX_TESTS) -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=None \
	  -DCMAKE_CXX_FLAGS='-O1 -gline-tables-only -fsanitize-coverage=inline-8bit-counters,pc-table' \
	  -DHALFULP_SANITIZE=address,undefined -DHALFULP_CPU_TARGETS='$(RUNNABLE_TARGETS)' \
	  -DHWY_INCLUDE_DIR=$(NEW_HIGHWAY)

# `build` and `sanitize` compile all sources, and only the SIMD ones include Highway. Clang gives
# all its warnings before it optimises.
test-compilers: build sanitize highway
	$(call compile_simd,gcc-new,g++,$(NEW_HIGHWAY),)
	$(call compile_simd,clang-old,clang++,$(HIGHWAY),$(CLANG_FRONT_END))
	$(call compile_simd,clang-new,clang++,$(NEW_HIGHWAY),$(CLANG_FRONT_END))

# Each way to install, outside the checkout. ccache makes them cost about one build in all.
test-install: $(VENV)/.test
	@scripts/apt-install ccache git
	CMAKE_ARGS="-DHALFULP_CUDA=$(TESTED_CUDA) -DHALFULP_WERROR=ON $$CMAKE_ARGS" \
	  CUDAARCHS='$(CUDA_ARCHITECTURES)' $(PYTEST) tests/install $(ARGS)

test-large: install $(VENV)/.test
	$(PYTEST) tests/large

test-every-float: build
	cmake --build $(BUILD) --target halfulp_every_float
	$(BUILD)/tests/cpp/halfulp_every_float $(ARGS)

# Debian has GoogleTest's sources, but its libraries only for this machine.
test-arm: highway $(ARM)/mpfr
	@scripts/apt-install cmake ninja-build googletest g++-aarch64-linux-gnu qemu-user
	$(FOR_ARM) -S /usr/src/googletest -B $(ARM)/gtest -DBUILD_GMOCK=OFF --install-prefix $(ARM)/gtest
	cmake --build $(ARM)/gtest --target install
	$(FOR_ARM) -B $(ARM) $(CXX_TESTS) -DGTest_ROOT=$(ARM)/gtest -DHWY_INCLUDE_DIR=$(HIGHWAY) \
	  -DCMAKE_PREFIX_PATH=$(ARM)/mpfr
	cmake --build $(ARM)
	$(CTEST) $(ARM) -j2

# The three for a GPU download nothing: they use $(PYTHON) and the packages that it has.
test-cuda: build-cuda
	$(ON_GPU) $(GPU_PYTEST) tests/cuda
	for tool in $(SANITIZER_TOOLS); do \
	  $(ON_GPU) $(UNDER_SANITIZER) --tool $$tool $(GPU_PYTEST) -m 'not full' \
	    tests/cuda/test_same_bits.py tests/cuda/test_paths.py || exit; \
	done

bench-cuda: build-cuda
	$(ON_GPU) $(PYTHON) bench/run_cuda.py $(ARGS)

build-cuda:
	CMAKE_INCLUDE_PATH=$(abspath $(HEADERS)) $(PYTHON) -m pip install -q --no-index --no-deps \
	  --no-build-isolation --upgrade --target $(GPU_BUILD)/site . -C build-dir=$(GPU_BUILD)/objects \
	  -C cmake.define.HALFULP_CUDA=ON -C cmake.define.CMAKE_CUDA_FLAGS=-lineinfo

# These are to take along to a machine that cannot install them. Its g++ needs MPFR's library too.
headers:
	@scripts/apt-install libhwy-dev libmpfr-dev
	mkdir -p $(HEADERS)
	cp -ru /usr/include/hwy /usr/include/mpfr.h /usr/include/*/gmp.h $(HEADERS)

# Debian's Highway, apart from this machine's other headers.
highway:
	@scripts/apt-install libhwy-dev
	mkdir -p $(HIGHWAY)
	cp -ru /usr/include/hwy $(HIGHWAY)

clean:
	rm -rf build

build/conda/include/hwy:
	@command -v micromamba >/dev/null || { \
	  echo "Install micromamba, or set NEW_HIGHWAY to a checkout of a current Highway." >&2; exit 1; }
	micromamba create -q -y -p $(abspath build/conda) -c conda-forge --no-deps 'libhwy>=1.4'

$(ARM)/mpfr:
	micromamba create -q -y -p $@ -c conda-forge --platform linux-aarch64 --no-deps mpfr gmp

$(VENV)/.base: Makefile
	@scripts/apt-install $(BUILD_PACKAGES)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q 'pip>=25.1'
	@touch $@

# A dependency group of pyproject.toml.
$(VENV)/.demo $(VENV)/.test: $(VENV)/.%: pyproject.toml $(VENV)/.base
	$(BIN)/pip install -q --group $*
	@touch $@
