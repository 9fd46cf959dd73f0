# Each target first installs the packages and the Rust toolchain that it needs and the machine lacks.

PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
PROGRAMS := aio-run
BIN := $(abspath $(or $(CARGO_TARGET_DIR),target))/release
PEERS := $(BIN)/../peers
export PATH := $(PATH):$(or $(CARGO_HOME),$(HOME)/.cargo)/bin

.PHONY: build run test lint bench install uninstall

build:
	@integration/setup.sh build
	cargo build --release --locked

run: build
	@integration/setup.sh allow $(BIN)/aio-run
	@integration/demo.sh $(BIN)

test: build
	@integration/setup.sh test
	@integration/setup.sh allow $(BIN)/aio-run
	AIO_BIN_DIR=$(BIN) cargo test --workspace --locked

lint:
	@integration/setup.sh lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	shellcheck .ci/run integration/*.sh
	git ls-files -z '*.c' | xargs -0 cc -fsyntax-only -Wall -Wextra -Werror

# SUITES names some of the suites, and BENCH_FLAGS goes to aio-bench.
bench: build
	@integration/setup.sh bench $(PEERS)
	cargo build --release --locked -p aio-bench
	$(BIN)/aio-bench $(SUITES) $(BENCH_FLAGS) $$(test -x $(PEERS)/bin/bwrap && echo --bwrap $(PEERS)/bin/bwrap)

install: build
	install -D -t $(DESTDIR)$(PREFIX)/bin $(addprefix $(BIN)/,$(PROGRAMS))

uninstall:
	rm -f $(addprefix $(DESTDIR)$(PREFIX)/bin/,$(PROGRAMS))
