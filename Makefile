# Each target first installs the packages and the Rust toolchain that it needs and the machine lacks.

PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
PROGRAMS := aio-run aio-runtime
BIN := $(shell realpath -m "$${CARGO_TARGET_DIR:-target}")/release
PEERS := $(BIN)/../peers
ALLOW := integration/setup.sh allow aio-run-build "$(BIN)/aio-run"
ALLOWED := integration/setup.sh under aio-run-build
export PATH := $(or $(CARGO_HOME),$(HOME)/.cargo)/bin:$(PATH)

.PHONY: build run test lint bench install uninstall

build:
	@integration/setup.sh build
	cargo build --release --locked

run: build
	@$(ALLOW)
	@integration/demo.sh "$(BIN)"

test: build
	@integration/setup.sh test
	@$(ALLOW)
	AIO_BIN_DIR="$(BIN)" $(ALLOWED) cargo test --workspace --locked

lint:
	@integration/setup.sh lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	shellcheck .ci/run integration/*.sh
	git ls-files -z '*.c' | xargs -0 cc -fsyntax-only -Wall -Wextra -Werror

# SUITES names some of the suites, and BENCH_FLAGS goes to aio-bench.
bench: build
	@integration/setup.sh bench "$(PEERS)"
	@$(ALLOW)
	cargo build --release --locked -p aio-bench
	if [ -x "$(PEERS)/bin/bwrap" ]; then set -- --bwrap "$(PEERS)/bin/bwrap"; fi; \
	$(ALLOWED) "$(BIN)/aio-bench" $(SUITES) --runtimes "$(PEERS)/bin" $(BENCH_FLAGS) "$$@"

install: build
	install -D -t "$(DESTDIR)$(PREFIX)/bin" $(foreach name,$(PROGRAMS),"$(BIN)/$(name)")
	@[ -n "$(DESTDIR)" ] || integration/setup.sh allow aio-run "$(PREFIX)/bin/aio-run"

uninstall:
	rm -f $(foreach name,$(PROGRAMS),"$(DESTDIR)$(PREFIX)/bin/$(name)")
