# The front door; CMake does the building.
#   SANITIZE=1   build and test under ASan and UBSan, in build/sanitize
#   TESTS=...    what to give pytest, such as 'tests/cli/test_record.py -k exit'
#   ARCHS=...    the agents to build        KERNEL=path   the image that test-boards boots
#   BENCH=...    the benchmarks to run      PREFIX=path   where to install
#   FUZZERS=...  the fuzzers to run, for SECONDS_EACH (600)
BUILD := build$(if $(SANITIZE),/sanitize)
PYTEST := STINT_BUILD=$(BUILD) /usr/bin/python3 -m pytest
CMAKE_OPTIONS := -G Ninja -DSTINT_WERROR=ON -DSTINT_SANITIZE=$(if $(SANITIZE),ON,OFF) \
	$(if $(shell command -v ccache),-DCMAKE_C_COMPILER_LAUNCHER=ccache)

.PHONY: all test-programs demo test test-boards agents bench fuzz lint install dist clean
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

test:
	@tools/setup test
	@$(MAKE) --no-print-directory test-programs
	@$(PYTEST) $(or $(TESTS),tests --ignore=tests/boards)

test-boards:
	@tools/setup test boards
	@$(MAKE) --no-print-directory test-programs
	@$(PYTEST) $(or $(TESTS),tests/boards)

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
