VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
TARGET := $(or $(CARGO_TARGET_DIR),target)
# What gets packed: BINARY if you name one, or else a fresh optimised build.
PACKED := $(or $(BINARY),$(TARGET)/release/nodedrift)
# Always the whole workspace: a subset resolves other features, and builds the dependencies again.
CARGO_FLAGS := --workspace --locked
# Other projects' real CRDs and manifests, for a second pass of the tests. See CONTRIBUTING.md.
UPSTREAM ?= $(wildcard ../shared/upstream)
PODS ?= 10
ROUNDS ?= 60
MIB ?= 2 8 32

# The end-to-end tests mostly wait, so more run at once than there are cores.
export RUST_TEST_THREADS ?= 4

# Karpenter listens on every address, so the command runs where there is only loopback.
define with_karpenter
	@test -x "$(KARPENTER_BIN)" -a -d "$(UPSTREAM)" || { echo "set KARPENTER_BIN and UPSTREAM" >&2; exit 1; }
	hack/tools.sh etcd kube-apiserver kube-scheduler kube-controller-manager kubectl helm >/dev/null
	NODEDRIFT_UPSTREAM=$(abspath $(UPSTREAM)) unshare --user --map-root-user --net sh -c \
		'PATH=$$PATH:/sbin; ip link set lo up && $(1)'
endef

.PHONY: help build release demo test test-karpenter test-host verify generate bench bench-karpenter bench-plan soak fuzz image dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build for development
	cargo build $(CARGO_FLAGS) --all-targets

release: ## Build the optimised binary
	cargo build --locked --release --bin nodedrift

demo: build ## Show drift on a real API server; KEEP=1 leaves it running
	@$(TARGET)/debug/examples/demo $(TARGET)/debug/nodedrift $(if $(KEEP),--keep)

test: ## Run every test
	cargo test $(CARGO_FLAGS) --no-fail-fast
ifneq ($(UPSTREAM),)
	NODEDRIFT_UPSTREAM=$(abspath $(UPSTREAM)) cargo test $(CARGO_FLAGS) --test e2e -- --include-ignored controller:: cloud:: upstream:: install::providers::
else
	@echo "There are no upstream CRDs here, so the conformance pass did not run."
endif

verify: build ## Check formatting, lints, licences and generated files
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets --features nodedrift-engine/fuzz -- -D warnings
	"$$(hack/tools.sh shellcheck)" hack/*.sh .ci/run
	"$$(hack/tools.sh actionlint)" -shellcheck "$$(hack/tools.sh shellcheck)" -pyflakes= .github/workflows/*.yaml config/github/*.yaml
	"$$(hack/tools.sh cargo-deny)" --locked check --hide-inclusion-graph bans licenses sources
	hack/generate.sh --check

generate: build ## Update the generated files
	hack/generate.sh

$(TARGET)/release/bench: release
	cargo build --locked --release --bin bench

bench: $(TARGET)/release/bench ## Measure the release binary on NODES nodes with PODS pods each; needs GNU time
	@$< $(TARGET)/release/nodedrift fleet $(or $(NODES),5000) $(PODS) $(PARTS)

bench-karpenter: $(TARGET)/release/bench ## Time a rollout of NODES nodes on the real Karpenter that KARPENTER_BIN names
	$(call with_karpenter,$< $(TARGET)/release/nodedrift karpenter $(or $(NODES),100))

bench-plan: $(TARGET)/release/bench ## Measure plan's memory and time on inputs of MIB mebibytes; needs GNU time
	@$< $(TARGET)/release/nodedrift plan $(MIB) $(SHAPES)

soak: ## Run the fault suite and plan's predictions for ROUNDS rounds, from SEED or a random one
	NODEDRIFT_ROUNDS=$(ROUNDS) NODEDRIFT_SEED=$(or $(SEED),$$$$) cargo test $(CARGO_FLAGS) --test e2e -- --nocapture faults:: cli::predictions::

fuzz: ## Fuzz the parsers for DURATION seconds; needs a C++ compiler
	mkdir -p $(TARGET)/corpus
	RUSTFLAGS="-Cpasses=sancov-module $(addprefix -Cllvm-args=-sanitizer-coverage-,level=4 inline-8bit-counters pc-table trace-compares)" \
		cargo run --locked --target host-tuple -p nodedrift-engine --example fuzz --features fuzz,libfuzzer-sys/link_libfuzzer -- \
		-max_total_time=$(or $(DURATION),300) -dict=tests/fuzz/words.dict -artifact_prefix=$(TARGET)/ $(TARGET)/corpus

test-karpenter: build ## Run the tests of rollouts and trials against the real Karpenter that KARPENTER_BIN names
	$(call with_karpenter,cargo test $(CARGO_FLAGS) --offline --test e2e -- $(or $(TESTS),rollout:: trial:: --skip vm::))

test-host: ## Run the chart and the agent in a VM; RELEASED names a binary of 0.1.0
	@hack/vm.sh >/dev/null
	NODEDRIFT_RELEASED_BINARY=$(abspath $(RELEASED)) NODEDRIFT_VM_BINARY=$(abspath $(BINARY)) \
		cargo test $(CARGO_FLAGS) --test e2e -- --ignored --nocapture --test-threads=1 $(or $(TESTS),vm::)

image: $(if $(BINARY),,release) ## Build an OCI image archive, with no daemon
	@hack/image.sh $(PACKED) $(VERSION) dist/nodedrift-$(VERSION)-image.tar

dist: $(if $(BINARY),,release) ## Package the binary and the chart, with checksums
	@hack/dist.sh $(PACKED) $(VERSION)

include hack/release.mk
