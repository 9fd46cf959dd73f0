# Each target first installs the packages and the Rust toolchain that it needs and the machine lacks.

PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
PROGRAMS := aio-run aio-backend aio-wasm aio-runtime aio-image aio-pkg aio-mcp
TARGET := $(shell realpath -m "$${CARGO_TARGET_DIR:-target}")
BIN := $(TARGET)/release
MEASURED := $(TARGET)/measured
STAGED := $(TARGET)/staged
DIST := $(TARGET)/dist
PEERS := $(TARGET)/peers
SDKS := $(TARGET)/sdks
DEBIAN := $(TARGET)/debian.tar.gz
ALLOW := integration/setup.sh allow aio-run-build "$(BIN)/aio-run"
ALLOWED := integration/setup.sh under aio-run-build
BESIDE := integration/setup.sh beside
GUEST := integration/tests/guest/run.sh
export PATH := $(or $(CARGO_HOME),$(HOME)/.cargo)/bin:$(PATH)

.PHONY: build run tested prepared test guest lint fuzz bench hot install uninstall dist installed

build:
	@integration/setup.sh build
	cargo build --release --locked

run: build
	@$(ALLOW)
	@integration/demo.sh "$(BIN)"

# PROFILE=release tests the programs as they are shipped, and takes much longer to build.
PROFILE := tested
TESTED := $(TARGET)/$(PROFILE)

BUILD_TESTED := cargo build --profile $(PROFILE) --workspace --exclude aio-fuzz --locked
TEST := cargo test --profile tested --workspace --exclude aio-fuzz --locked

tested:
	@integration/setup.sh build
	$(BUILD_TESTED)

# All that the tests need and that takes no compiling. A machine that can make the Debian root can make the guest.
prepared:
	@integration/setup.sh sdks "$(SDKS)"
	@integration/setup.sh test
	@integration/setup.sh browser
	@integration/setup.sh engines "$(TARGET)/engines"
	@integration/setup.sh compose "$(TARGET)/compose"
	@integration/setup.sh registry "$(TARGET)/registry"
	@integration/setup.sh editor "$(TARGET)/editor"
	@integration/setup.sh debian "$(DEBIAN)"
	@[ ! -f "$(DEBIAN)" ] || [ "$$(uname -m)" != x86_64 ] || integration/setup.sh guest "$(TARGET)/guest"
	@[ ! -f "$(DEBIAN)" ] || [ "$$(uname -m)" != x86_64 ] || integration/setup.sh kubernetes "$(TARGET)/kubernetes"

# Tests wait for a fifth of their time.
THREADS := $(shell echo $$(($$(nproc) + 1)))
test:
	@integration/setup.sh build
	$(BESIDE) 'make -s prepared' $(BUILD_TESTED)
	@integration/setup.sh allow aio-run-build "$(TESTED)/aio-run"
	AIO_BIN_DIR="$(TESTED)" integration/tests/run.sh $(TEST) --no-fail-fast -- --test-threads $(THREADS)

# Runs TESTS or COMMAND in the guest, or with neither its lane. See docs/testing.md.
LAYOUT := v2
ACCOUNT := root
guest: tested
	AIO_BIN_DIR="$(TESTED)" $(GUEST) $(if $(value COMMAND),command $(LAYOUT) $(ACCOUNT) "$$GUEST_COMMAND",$\
	  $(if $(TESTS),tests $(LAYOUT) $(ACCOUNT) $(TESTS),lane))
guest: export GUEST_COMMAND = $(value COMMAND)
unexport COMMAND

# tsc looks for packages in the folders above a source, so it checks copies.
SCRIPTS := git ls-files -z '*.ts' '*.js' '*.mjs'
MYPY := "$(SDKS)/python/bin/mypy" --strict --cache-dir "$(SDKS)/python/mypy-cache"
# .ci/run has clippy compile all else. Compiling the fuzz targets too costs less than checking their dependencies.
CLIPPY_TARGETS := all
CLIPPY_all := cargo clippy --profile tested --workspace --all-targets --locked -- -D warnings
CLIPPY_fuzz := cargo build --profile tested --workspace --lib --locked
lint:
	@integration/setup.sh lint
	cargo fmt --all --check
	$(CLIPPY_$(CLIPPY_TARGETS))
	@integration/setup.sh sdks "$(SDKS)"
	git ls-files -z .ci '*.sh' '*/postinst' '*/prerm' | xargs -0 shellcheck
	git ls-files -z '*.c' | xargs -0 cc -fsyntax-only -Wall -Wextra -Werror
	git ls-files -z '*.py' | xargs -0 flake8 --max-line-length 120
	git ls-files -z '*.py' ':!integration/tests' | xargs -0 $(MYPY)
	$(MYPY) integration/tests/sdks
	$(SCRIPTS) | xargs -0 "$(SDKS)/node_modules/.bin/biome" lint --error-on-warnings
	rm -rf "$(SDKS)/checked" && mkdir "$(SDKS)/checked" && $(SCRIPTS) | xargs -0 cp --parents -t "$(SDKS)/checked"
	$(SCRIPTS) | env -C "$(SDKS)/checked" xargs -0 ../node_modules/.bin/tsc --strict --noEmit --allowJs --checkJs \
	  --module nodenext --types node --erasableSyntaxOnly --allowImportingTsExtensions --skipLibCheck

# FUZZ_TARGETS names some of the targets.
FUZZ_SECONDS := 600
fuzz: tested
	@integration/setup.sh fuzz
	@integration/setup.sh allow aio-run-build "$(TESTED)/aio-run"
	RUSTC_WORKSPACE_WRAPPER="$(CURDIR)/integration/fuzz/instrument.sh" \
	  cargo build --profile tested --workspace --bin aio-fuzz --features aio-fuzz/link --locked
	install -D -t "$(TARGET)/fuzz" "$(TARGET)/tested/aio-fuzz"
	integration/fuzz/seed.sh "$(TESTED)" "$(TARGET)/fuzz/seeds"
	integration/fuzz/run.sh "$(TESTED)" "$(TARGET)/fuzz" $(FUZZ_SECONDS) $(FUZZ_TARGETS)

# LAUNCHES counts the sandboxes of root and a user together. The others are for each. See docs/testing.md.
LAUNCHES := 100000
CROWD := 1000
ROUNDS := 12
SOAK_MINUTES := 90
.PHONY: soak
soak: build
	@[ "$$(id -u)" = 0 ] || { echo 'make soak needs root, for its private mounts' >&2; exit 1; }
	@{ echo 6.6; uname -r; } | sort -CV || { echo 'make soak needs Linux 6.6, for its small disks' >&2; exit 1; }
	@integration/setup.sh test
	@integration/setup.sh registry "$(TARGET)/registry"
	@$(ALLOW)
	$(TEST) --test soak --no-run
	@export AIO_TEST_SEED=$(or $(SEED),$$(shuf -n 1 -i 1-999999)); echo "SEED=$$AIO_TEST_SEED"; \
	AIO_BIN_DIR="$(BIN)" AIO_SOAK_LAUNCHES=$$(($(LAUNCHES) / 2)) AIO_SOAK_CROWD=$(CROWD) AIO_TEST_ROUNDS=$(ROUNDS) \
	  $(ALLOWED) timeout $(SOAK_MINUTES)m $(TEST) --test soak -- --test-threads 1 --nocapture $(TESTS)

# SUITES names some of the suites, and BENCH_FLAGS goes to aio-bench. It measures installed copies, as it does of
# the peers: the linker's own output starts more slowly.
bench: build
	@integration/setup.sh bench "$(PEERS)"
	@integration/setup.sh browser
	@integration/setup.sh sdks "$(SDKS)"
	@integration/setup.sh editor "$(TARGET)/editor"
	@integration/setup.sh engines "$(TARGET)/engines"
	@integration/setup.sh debian "$(DEBIAN)"
	@$(ALLOW)
	cargo build --release --locked -p aio-bench
	install -D -t "$(MEASURED)" $(foreach name,$(PROGRAMS) aio-bench,"$(BIN)/$(name)")
	if [ -x "$(PEERS)/bin/bwrap" ]; then set -- --bwrap "$(PEERS)/bin/bwrap"; fi; \
	$(ALLOWED) "$(MEASURED)/aio-bench" $(SUITES) $(BENCH_FLAGS) "$$@" --debian "$(DEBIAN)" --charts "$(MEASURED)" \
	  --runtimes "$(PEERS)/bin" --runtimes "$(TARGET)/engines/usr/bin" --sdks "$(SDKS)" --editor "$(TARGET)/editor"

# Renews the lists of the code that a launch runs, which the linker keeps together. It takes root.
hot: build
	@integration/setup.sh hot
	integration/bench/hot.py "$(BIN)"

install: build
	rm -rf "$(STAGED)"
	integration/dist/stage.sh "$(BIN)" "$(STAGED)"
	DESTDIR="$(DESTDIR)" "$(STAGED)/install.sh" "$(PREFIX)"
	rm -rf "$(STAGED)"

uninstall:
	DESTDIR="$(DESTDIR)" integration/dist/install.sh --remove "$(PREFIX)"

dist: build
	@integration/setup.sh dist
	integration/dist/pack.sh "$(BIN)" "$(DIST)"

# Installs in each way, outside the checkout. Cargo's way builds the last commit once more.
installed: dist
	@integration/setup.sh installed
	@$(ALLOW)
	$(ALLOWED) integration/dist/installed.sh "$(BIN)" "$(DIST)" "$(TARGET)/installed"
