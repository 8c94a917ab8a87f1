# `make demo`, `make test` and `make bench` each do their own set-up.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
BUILD := build/dev

BUILD_PACKAGES := g++ cmake ninja-build libhwy-dev libgtest-dev python3-dev python3-venv
LINT_PACKAGES := clang-format clang-tidy libomp-dev

CXX_FILES = $(shell find include src python/bindings tests/cpp examples -name '*.h' -o -name '*.cc' -o -name '*.cu')
PYTEST := $(BIN)/python -m pytest -q
PADDLE_TESTS = $(shell find tests/python -name 'test_*paddle*.py')

# PyTorch and Paddle do not share a process. $(1) selects tests by their marks.
define python_tests
	$(PYTEST) -m '$(1)' --ignore-glob='*/test_*paddle*.py'
	$(PYTEST) -m '$(1)' $(PADDLE_TESTS)
endef

.PHONY: demo test test-full bench build lint format sanitize clean

demo: build
	$(BIN)/python examples/demo.py

test: lint
	ctest --test-dir $(BUILD) --output-on-failure
	$(call python_tests,not full)

test-full: lint sanitize
	ctest --test-dir $(BUILD) --output-on-failure
	$(call python_tests,)

# Without these, large results would measure the allocator's page faults.
bench: build
	MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=8000000000 $(BIN)/python bench/run.py $(ARGS)

# An editable install, whose one build also holds the C++ tests.
build: $(VENV)/.demo
	$(BIN)/pip install -q --no-build-isolation --no-deps -e . -C build-dir=$(BUILD) \
	  -C cmake.define.HALFULP_BUILD_TESTS=ON -C cmake.define.HALFULP_WERROR=ON

lint: build $(VENV)/.test
	@scripts/apt-install $(LINT_PACKAGES)
	clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/python scripts/tidy.py $(BUILD)

format: $(VENV)/.test
	clang-format -i $(CXX_FILES)
	$(BIN)/ruff format .

sanitize: $(VENV)/.base
	cmake -S . -B build/sanitize -G Ninja -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS=-O1 \
	  -DHALFULP_BUILD_TESTS=ON -DHALFULP_SANITIZE=address,undefined
	cmake --build build/sanitize
	ctest --test-dir build/sanitize --output-on-failure

clean:
	rm -rf build

$(VENV)/.base:
	@scripts/apt-install $(BUILD_PACKAGES)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q 'pip>=25.1'
	@touch $@

# A dependency group of pyproject.toml.
$(VENV)/.demo $(VENV)/.test: $(VENV)/.%: pyproject.toml $(VENV)/.base
	$(BIN)/pip install -q --group $*
	@touch $@
