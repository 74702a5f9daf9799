# The front door; CMake does the building.
#   SANITIZE=1   build and test under ASan and UBSan, in build/sanitize
#   TESTS=...    what to give pytest, such as 'tests/cli/test_record.py -k exit'
#   ARCHS=...    the agents to build        KERNEL=path   the image that test-boards boots
#   ROOTFS=path  with KERNEL, the system that test-systems boots in place of Debian's
#   QUICK=1      only CI's part of test-systems
#   BENCH=...    the benchmarks to run      PREFIX=path   where to install
#   FUZZERS=...  the fuzzers to run, for SECONDS_EACH (600)
BUILD := build$(if $(SANITIZE),/sanitize)
PYTEST := STINT_BUILD=$(BUILD) /usr/bin/python3 -m pytest
PARALLEL := --numprocesses $(shell nproc) --dist loadgroup
HOST_TESTS := tests --ignore=tests/boards --ignore=tests/systems
CMAKE_OPTIONS := -G Ninja -DSTINT_WERROR=ON -DSTINT_SANITIZE=$(if $(SANITIZE),ON,OFF) \
	$(if $(shell command -v ccache),-DCMAKE_C_COMPILER_LAUNCHER=ccache)

.PHONY: all test-programs demo check test test-boards test-systems agents bench fuzz lint install \
	dist clean
.NOTPARALLEL:

all: $(BUILD)/build.ninja
	@cmake --build $(BUILD)

$(BUILD)/build.ninja:
	@tools/setup build
	@cmake -S . -B $(BUILD) $(CMAKE_OPTIONS) >/dev/null
	@$(if $(SANITIZE),ln -sfn ../agents $(BUILD)/agents)

test-programs: all
	@cmake --build $(BUILD) --target test-programs

demo: all
	@examples/demo $(BUILD)

check:
	@tools/setup test
	@$(MAKE) --no-print-directory test-programs
	@STINT_CHECK=1 $(PYTEST) $(PARALLEL) -rfE -m 'not (live or wide or other_cpus)' \
		$(or $(TESTS),$(HOST_TESTS) --ignore=tests/browser --ignore=tests/firmware)

# The tests that record this machine's scheduler run last, and alone.
test:
	@tools/setup test
	@$(MAKE) --no-print-directory test-programs
ifdef TESTS
	@$(PYTEST) $(TESTS)
else
	@$(PYTEST) $(PARALLEL) -m 'not (live or wide or other_cpus)' $(HOST_TESTS)
	@$(PYTEST) -m 'live and not (wide or other_cpus)' $(HOST_TESTS)
endif

test-boards:
	@tools/setup test boards
	@$(MAKE) --no-print-directory test-programs
	@$(PYTEST) $(or $(TESTS),$(PARALLEL) -m 'not wide' tests/boards)

test-systems:
	@tools/setup test boards
	@$(MAKE) --no-print-directory test-programs
	@$(PYTEST) $(or $(TESTS),$(if $(ROOTFS),tests/systems/test_systems.py,\
		$(PARALLEL) -m 'other_cpus $(if $(QUICK),and not,or) wide' tests))

agents:
	@tools/setup build zig
	@tools/build-agents $(ARCHS)

bench:
	@tools/setup test boards bench
	@$(MAKE) --no-print-directory test-programs
	@/usr/bin/python3 bench/run.py $(BENCH)

fuzz:
	@tools/setup test fuzz
	@tools/fuzz $(or $(SECONDS_EACH),600) $(FUZZERS)

install: all
	@cmake --install $(BUILD) $(if $(PREFIX),--prefix $(PREFIX))

dist: all agents
	@cd $(BUILD) && cpack >/dev/null && rm -r dist/_CPack_Packages
	@cd build && tar -czf dist/stint-agents.tar.gz --owner=0 --group=0 \
		agents/*/stint-agent agents/*/*.so && ls dist/*

lint:
	@tools/setup test lint
	@$(MAKE) --no-print-directory test-programs
	@tools/lint

clean:
	rm -rf build
