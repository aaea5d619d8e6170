TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
TOOLS := $(TARGET)/tools
WITH_TOOLS := PATH="$(TOOLS)/bin:$$PATH"
ASSETS := $(TARGET)/release/assets

.PHONY: bench build deb demo test test-system lint

# These flags save memory. They need a fitting linker and C library, so `cargo install` goes
# without them.
HAS_RELR := $(shell grep -ls GLIBC_ABI_DT_RELR "$$(cc -print-file-name=libc.so.6)")
LINK_SCRIPTS := $(CURDIR)/scripts/hot-code.ld $(CURDIR)/scripts/rare-code.ld
LINK_FLAGS := $(addprefix -T,$(LINK_SCRIPTS)) $(if $(HAS_RELR),-zpack-relative-relocs)

build:
	cargo rustc --locked --release --bin rejoin -- $(addprefix -Clink-arg=,$(LINK_FLAGS))

# Unoptimised and with no compressor of its own, cargo-deb builds in a fraction of the time.
$(TOOLS)/bin/cargo-deb:
	CARGO_PROFILE_DEV_DEBUG=false cargo install --locked --debug --no-default-features \
		--root $(TOOLS) cargo-deb@3.8.0

deb: build $(TOOLS)/bin/cargo-deb
	rm -rf $(ASSETS) $(TARGET)/debian
	cargo run --locked --example manuals -- $(ASSETS)
	gzip -9n $(ASSETS)/man/*
	mkdir $(ASSETS)/examples
	cp -R $(filter-out deploy/debian,$(wildcard deploy/* dashboards)) $(ASSETS)/examples
	$(TOOLS)/bin/cargo-deb --locked --no-build --no-strip --compress-type xz --compress-system

demo:
	scripts/get-agents $(TOOLS) consul nomad
	cargo build --locked
	@$(WITH_TOOLS) scripts/demo $(TARGET)/debug/rejoin

# The tests mostly wait, so many run at once. Only those on the older Nomad may skip.
test:
	scripts/get-agents $(TOOLS) consul nomad
	-scripts/get-agents $(TOOLS) nomad-1.3.14
	cargo test --locked -- --test-threads 14

# The tests that need root, a virtual machine or minutes.
test-system: deb
	scripts/get-agents $(TOOLS) consul nomad
	-scripts/get-agents $(TOOLS) prometheus-2.34.0 etcd kubelet kube-apiserver
	-scripts/get-debs $(TOOLS) prometheus docker.io containerd runc \
		nginx libnginx-mod-stream haproxy
	-scripts/get-docker $(TOOLS)
	-scripts/get-released $(TOOLS) $(TARGET)
	-scripts/get-guest $(TOOLS)
	cargo test --locked --test suite -- --ignored --test-threads 8
	SIMULATION_SCHEDULES=10000 cargo test --locked --test simulation hosts_that_boot

# BENCH takes the names of scenarios, and --short to show only that they work. The harness is a
# debug build, and measures the release build.
bench: build
	scripts/get-agents $(TOOLS) consul nomad
	-scripts/get-debs $(TOOLS) runc
	-scripts/get-docker $(TOOLS)
	REJOIN_UNDER_TEST=$(TARGET)/release/rejoin cargo test --locked --bench peers -- $(BENCH)
ifeq ($(BENCH),)
	for hosts in 500 1000 3000 10000; do \
		SIMULATION_HOSTS=$$hosts cargo test --locked --quiet --test simulation -- \
			--nocapture the_splay_holds_a_fleet || exit 1; \
	done
endif

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck $$(grep -rlE '^#!.*(/|env )(ba)?sh$$' --exclude='*.md' --exclude='*.rs' \
		.ci $(filter-out target $(notdir $(TARGET)),$(wildcard *)))
