PREFIX ?= /usr/local
CARGO_TARGET_DIR ?= target
PROGRAMS := berth berth-controller berth-agent
DEBUG := $(abspath $(CARGO_TARGET_DIR))/debug
RELEASE := $(abspath $(CARGO_TARGET_DIR))/release

.PHONY: help setup build release demo test chaos sabotage endurance lint install dist bench test-clients test-deploy

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-13s %s\n", $$1, $$2 }' Makefile

setup: ## Install what the build needs, saying so first
	@scripts/setup build

build: setup ## Build the programs for debugging
	cargo build --locked

release: setup ## Build the programs for use
	cargo build --locked --release

demo: build ## Start a local cluster, run a job in a reservation, and kill the leader meanwhile
	@scripts/demo $(DEBUG)/berth

test: setup ## Run the tests
	cargo test --locked --no-fail-fast

chaos: setup ## Inject faults into a working cluster, and check its history (SEED=1 FAULTS=1000; as root for all kinds)
	CHAOS_SEED=$(SEED) CHAOS_FAULTS=$(or $(FAULTS),1000) cargo test --locked --test chaos promises_hold

sabotage: setup ## Break safeguards in a scratch copy, and check that the tests notice (as root)
	tests/chaos/sabotage/run $(ARGS)

endurance: release ## Test a follower's catching up, and ten minutes of full load
	CHAOS_PROGRAMS=$(RELEASE) cargo test --locked --test chaos -- --ignored --test-threads 1

lint: setup ## Check the format, and run the linters on Rust, shell, Python and the chart
	@scripts/setup lint
	@scripts/lint

# Only bash expands the tilde in PREFIX=~/.local.
install: release ## Put the three programs in PREFIX/bin
	install -D -t "$(DESTDIR)$(patsubst ~/%,$(HOME)/%,$(PREFIX))/bin" $(addprefix $(RELEASE)/,$(PROGRAMS))

dist: release ## Build a tarball and Debian packages in dist/
	@scripts/setup dist
	@scripts/dist $(RELEASE) dist

bench: setup ## Measure Berth beside Slurm (ARGS=--help lists the choices)
	@scripts/setup bench
	cargo build --locked --release --bins --example bench
	$(RELEASE)/examples/bench $(ARGS)

test-clients: build ## Run real workflow tools against a local cluster
	PATH="$(DEBUG):$$PATH" tests/clients/run $(ARGS)

test-deploy: release ## Test the packages, the chart on a private Kubernetes, traces, metrics and the page (as root)
	@scripts/setup deploy
	tests/deploy/run $(RELEASE) $(ARGS)
