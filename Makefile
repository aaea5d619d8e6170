TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
TOOLS := $(TARGET)/tools
WITH_TOOLS := PATH="$(TOOLS)/bin:$$PATH"
MANUALS := $(TARGET)/manuals
DIST := $(TARGET)/dist
# The binary that the packages hold, for the processor $(1).
shipped = $(TARGET)/$(1)-unknown-linux-gnu/release/rejoin
MACHINE := $(shell uname -m)

.PHONY: bench build deb demo demo-agents demo-build dist dist-x86_64 lint manuals release-check \
	shipped-aarch64 shipped-x86_64 simulate system-tools test test-system

build:
	cargo build --locked --release

# The same build, which Zig links for glibc 2.17.
shipped-aarch64 shipped-x86_64: shipped-%:
	scripts/get-zig $(TOOLS)
	rustc=$$(scripts/get-rustc $(TOOLS) $*-unknown-linux-gnu) && \
	RUSTC=$$rustc PATH="$(TOOLS)/zig/bin:$$PATH" cargo-zigbuild build --locked --release \
		--target $*-unknown-linux-gnu.2.17

manuals:
	rm -rf $(MANUALS)
	cargo run --locked --example manuals -- $(MANUALS)

dist-x86_64: shipped-x86_64 manuals
	rm -rf $(DIST)
	scripts/package amd64 $(call shipped,x86_64) $(MANUALS) $(DIST) deb rpm tar

dist: dist-x86_64 shipped-aarch64
	scripts/package arm64 $(call shipped,aarch64) $(MANUALS) $(DIST) deb rpm tar
	cd $(DIST) && sha256sum rejoin* >SHA256SUMS

# For this host's processor and C library. It needs no tool that Debian and Rust do not bring.
deb: build manuals
	rm -rf $(TARGET)/debian
	scripts/package "$$(dpkg --print-architecture)" $(TARGET)/release/rejoin $(MANUALS) \
		$(TARGET)/debian deb

# The agents are fetched while rejoin compiles. The empty MAKEFLAGS lets cargo use every core.
demo:
	@$(MAKE) --no-print-directory --jobs 2 demo-agents demo-build
	@$(WITH_TOOLS) scripts/demo $(TARGET)/demo/rejoin

demo-agents:
	scripts/get-agents $(TOOLS) consul nomad

demo-build:
	MAKEFLAGS= cargo build --locked --profile demo

# The tests mostly wait, so many run at once. Only those on the older Nomad may skip.
test:
	scripts/get-agents $(TOOLS) consul nomad
	-scripts/get-agents $(TOOLS) nomad-1.3.14
	cargo test --locked -- --test-threads 14

# A test whose tool is missing says so and skips.
system-tools:
	scripts/get-agents $(TOOLS) consul nomad
	-scripts/get-agents $(TOOLS) prometheus-2.34.0 etcd kubelet kube-apiserver
	-scripts/get-debs $(TOOLS) prometheus docker.io containerd runc \
		nginx libnginx-mod-stream haproxy
	-scripts/get-docker $(TOOLS)
	-scripts/get-guest $(TOOLS)
	-scripts/get-ansible $(TOOLS)
	-scripts/get-container $(TOOLS)
	-scripts/get-grafana-schema $(TOOLS)

IGNORED := cargo test --locked --test suite -- --ignored
# These tests need a further machine, the arm64 build, an older release, or minutes of a whole core.
FOR_RELEASE := package::dead_server:: package::dist:: package::from_released:: package::recipes:: \
	package::rpm:: package::tarball:: package::installed::the_sandbox deployment:: faults::size:: \
	nomad::config_reader:: swarm::runbook:: servers::three_hosts \
	nomad::causes::a_bad_certificate_of_the_servers::mutual_tls nomad::proof::an_expired_identity \
	nomad::clusters::a_second_region_is_not_offered_in_an_outage::plain \
	swarm::healing::a_drained_worker swarm::naming::locked_managers

# The tests that need root or minutes. An emulated machine runs apart from the rest, because it
# needs most of a core, or it misses systemd's own timeouts.
test-system: system-tools
	$(IGNORED) $(addprefix --skip ,package:: $(FOR_RELEASE)) --test-threads 8
	$(MAKE) dist-x86_64
	$(IGNORED) $(addprefix --skip ,$(FOR_RELEASE)) package:: --test-threads 2

# What is too slow for every change. Run it, after .ci/run, before a release.
release-check: dist system-tools
	scripts/get-released $(TOOLS) $(TARGET) 0.1.0
	scripts/get-released $(TOOLS) $(TARGET) 0.2.0
	CI=true $(IGNORED) $(FOR_RELEASE) --test-threads 2
	$(MAKE) bench BENCH=--short
	$(MAKE) simulate SCHEDULES=100000
	$(SIMULATION) --ignored the_splay_holds_a_fleet

SIMULATION := cargo test --locked --profile simulation --test simulation -- \
	--nocapture --test-threads 1
SCHEDULES := 1000000
FIRST := 0
KIND := consul_agent nomad servers swarm template

simulate:
	SIMULATION_FIRST=$(FIRST) SIMULATION_SCHEDULES=$(SCHEDULES) $(SIMULATION) --include-ignored \
		$(addsuffix ::every_schedule,$(patsubst nomad,nomad::schedules nomad::two_clusters,$(KIND)))

# BENCH takes the names of scenarios, and --short to show only that they work. The harness is a
# debug build, and measures the binary that the packages hold.
bench: shipped-$(MACHINE)
	scripts/get-agents $(TOOLS) consul nomad
	-scripts/get-debs $(TOOLS) runc
	-scripts/get-docker $(TOOLS)
	REJOIN_UNDER_TEST=$(call shipped,$(MACHINE)) cargo test --locked --bench peers -- $(BENCH)
ifeq ($(BENCH),)
	SIMULATION_HOSTS="1000 10000" $(SIMULATION) --quiet --ignored the_splay_holds_a_fleet
endif

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck $$(grep -rlE '^#!.*(/|env )(ba)?sh$$' --exclude='*.md' --exclude='*.rs' \
		.ci $(filter-out target $(notdir $(TARGET)),$(wildcard *)))
	scripts/get-ansible $(TOOLS)
	$(TOOLS)/ansible/bin/ansible-lint --offline --strict --profile production \
		deploy/ansible/roles/rejoin
