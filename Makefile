TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
TOOLS := $(TARGET)/tools
WITH_TOOLS := PATH="$(TOOLS)/bin:$$PATH"

.PHONY: build demo test test-system lint

build:
	cargo build --locked --release

demo:
	scripts/get-agents $(TOOLS) consul nomad
	cargo build --locked
	@$(WITH_TOOLS) scripts/demo $(TARGET)/debug/rejoin

# Without the agents, the tests that need them say so and skip. The tests mostly wait, so many
# run at once.
test:
	-scripts/get-agents $(TOOLS) consul nomad nomad-1.3.14
	cargo test --locked -- --test-threads 14

# The tests that need root, a virtual machine or minutes.
test-system:
	-scripts/get-agents $(TOOLS) consul nomad
	-scripts/get-agents $(TOOLS) prometheus-2.34.0
	-scripts/get-debs $(TOOLS) prometheus docker.io containerd runc
	cargo test --locked --test suite -- --ignored --test-threads 8

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck $$(git grep -lE '^#!.*(/|env )(ba)?sh$$' -- ':!*.md' ':!*.rs')
