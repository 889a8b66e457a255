# Shortcuts for CMake and pip. Every tool is installed into .venv.
#
#   make          build/libtenure.so and .venv/bin/tenure
#   make run      the quickstart, under `tenure run`
#   make test     the C and Python tests; those that need a GPU skip without one
#   make lint     the formatters and checkers (`make format` applies the formatters)
#   make coverage the branches of src/ that the C tests take on the CPU driver; it needs GCC
#   make guards   takes each ordering guard out of a copy of src/, and checks that its test fails
#   make torch    compiles PyTorch's allocator against 2.11 and the newest release; downloads 1 GB
#   make bench    Tenure beside its peers, on a GPU; options go in BENCH_ARGS
#   make wheel    a wheel in dist/, for glibc 2.28 and later if there is micromamba or a SYSROOT
#
# CMAKE_ARGS goes to CMake, and CTEST_ARGS to CTest.

PYTHON ?= python3
JOBS ?= $(shell nproc)
BIN := .venv/bin
# GPU machines often have no network, so the benchmark makes do with a CMake that is there, if it is
# 3.24 or later. That release added --fresh.
ifeq ($(MAKECMDGOALS)$(wildcard $(BIN)/cmake),bench)
CMAKE ?= $(if $(shell cmake --help 2>/dev/null | grep -e --fresh),cmake,$(BIN)/cmake)
endif
CMAKE ?= $(BIN)/cmake
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
MAKEFLAGS += --no-print-directory

COMMAND := build/wheel/installed
COMMAND_SOURCES := CMakeLists.txt $(shell find cmake cpu_driver include python src stand_in -type f \
	\( -name '*.[ch]' -o -name '*.cmake' -o -name '*.map' -o -name '*.pth' -o -name CMakeLists.txt \))
C_FILES = $(shell find bench cpu_driver examples include python src stand_in tests -type f \
	\( -name '*.[ch]' -o -name '*.[ch]pp' -o -name '*.cu' \))

# A wheel runs on the glibc that it was linked against, and on later ones. So it is linked against
# 2.28, that of RHEL 8. With an empty SYSROOT it is linked against this machine's, and tagged so.
MACHINE := $(shell uname -m)
FETCHED_SYSROOT := .venv/sysroot/$(MACHINE)-conda-linux-gnu/sysroot
SYSROOT ?= $(if $(shell command -v micromamba),$(FETCHED_SYSROOT))
# Without -B, Debian's GCC would still link its own libc. Debian's Python.h needs /usr/include.
SYSROOT_FLAGS = --sysroot="$(abspath $(SYSROOT))" -B"$(abspath $(SYSROOT))/usr/lib64" \
	-idirafter /usr/include
WHEEL_SOURCE ?= .
WHEEL_FOLDER ?= dist

.PHONY: all configure library run test lint format coverage guards torch bench wheel clean
.NOTPARALLEL:

all: library $(COMMAND)
	$(CMAKE) --build build --parallel $(JOBS)

configure: $(if $(filter $(BIN)/cmake,$(CMAKE)),.venv/build.installed)
	VIRTUAL_ENV="$(CURDIR)/.venv" $(CMAKE) -S . -B build --log-level=WARNING $(CMAKE_ARGS)

library: configure
	$(CMAKE) --build build --parallel $(JOBS) --target tenure tenure_cpu_driver tenure_stand_in

run: library $(COMMAND)
	$(CMAKE) --build build --target quickstart
	@if [ -z "$$TENURE_DRIVER" ] && $(BIN)/tenure info | grep -Eq '^No (driver|GPU)'; then \
		echo "No GPU can be used here, so the quickstart runs with TENURE_DRIVER=cpu."; \
		export TENURE_DRIVER=cpu; \
	fi; \
	$(BIN)/tenure run build/examples/quickstart

test: all .venv/test.installed
	$(BIN)/ctest --test-dir build --parallel $(JOBS) --output-on-failure --no-tests=error $(CTEST_ARGS)
	$(BIN)/python -m pytest --quiet --numprocesses $(JOBS)

lint: configure $(COMMAND) .venv/lint.installed .venv/test.installed
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python .ci/tidy.py build build/wheel

format: .venv/lint.installed
	@$(BIN)/clang-format -i $(C_FILES)
	$(BIN)/ruff format

coverage: .venv/build.installed .venv/coverage.installed
	VIRTUAL_ENV="$(CURDIR)/.venv" $(CMAKE) -S . -B build/coverage --log-level=WARNING \
		-DTENURE_COVERAGE=ON $(CMAKE_ARGS)
	$(CMAKE) --build build/coverage --parallel $(JOBS)
	find build/coverage -name '*.gcda' -delete
	$(BIN)/ctest --test-dir build/coverage --label-regex '^cpu$$' --parallel $(JOBS) --output-on-failure
	$(BIN)/gcovr build/coverage --txt-metric branch --txt - --print-summary \
		--html-details build/coverage/html/

guards: .venv/build.installed
	VIRTUAL_ENV="$(CURDIR)/.venv" $(BIN)/python tests/guards/remove_each.py --cmake $(CMAKE) \
		$(CMAKE_ARGS)

torch: $(COMMAND) .venv/test.installed .venv/torch.installed build/torch/unpacked
	$(BIN)/python -m pytest --quiet --numprocesses $(JOBS) tests/torch

bench: library
	$(PYTHON) bench/run.py $(BENCH_ARGS)

# auditwheel checks the wheel and tags it. With no patcher it can graft and rename nothing.
wheel: .venv/wheel.installed $(SYSROOT)
	rm -rf build/untagged
	$(if $(SYSROOT),CFLAGS='$(SYSROOT_FLAGS) $(CFLAGS)') \
		$(PIP) wheel --no-deps --wheel-dir build/untagged "$(WHEEL_SOURCE)"
	$(BIN)/auditwheel repair --patcher none --wheel-dir "$(WHEEL_FOLDER)" \
		$(if $(SYSROOT),--only-plat --plat manylinux_2_28_$(MACHINE)) build/untagged/*.whl

clean:
	rm -rf build dist .venv

.venv/created:
	$(PYTHON) -m venv .venv
	$(PIP) install 'pip>=25.1'
	touch $@

# One dependency group of pyproject.toml.
.venv/%.installed: pyproject.toml .venv/created
	$(PIP) install --group $*
	touch $@

$(FETCHED_SYSROOT): | .venv/created
	micromamba create --quiet --yes --prefix "$(CURDIR)/.venv/sysroot" --override-channels \
		--channel conda-forge sysroot_linux-$(MACHINE:x86_64=64)=2.28

build/torch/unpacked: .ci/torch_releases.py | .venv/created
	$(BIN)/python .ci/torch_releases.py build/torch
	touch $@

# An editable install: Python files take effect at once, and C files at the next `make`.
$(COMMAND): .venv/build.installed $(COMMAND_SOURCES)
	PATH="$(CURDIR)/$(BIN):$$PATH" CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
		$(PIP) install --no-build-isolation --config-settings build-dir=build/wheel --editable .
	touch $@
