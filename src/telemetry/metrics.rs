//! Prometheus metrics. No label holds an address or an error text.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use prometheus::{
    Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, Result, TextEncoder,
};

use crate::consul::cursor::QueryOutcome;
use crate::model::{CertificateExpiry, RepairKind, State, Status, TargetStatus};

const JOIN_BUCKETS: [f64; 12] = [0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 300., 900., 3600.];

/// What one target counts as it goes. The rest is read off its status at each scrape.
#[derive(Clone)]
pub struct Metrics {
    target: String,
    writes: Results,
    reloads: Results,
    restarts: Results,
    connections_closed: IntCounter,
    consul_requests: Results,
    stale_answers: IntCounter,
    consul_last_success: Gauge,
    time_to_join: Histogram,
    incidents: IntCounterVec,
    withheld: IntCounterVec,
}

#[derive(Clone)]
struct Results {
    ok: IntCounter,
    error: IntCounter,
}

impl Results {
    fn count(&self, ok: bool) {
        if ok { self.ok.inc() } else { self.error.inc() }
    }
}

impl Metrics {
    pub fn new(target: &str) -> Result<Self> {
        let options = |name, help| Opts::new(name, help).const_label("target", target);
        let counter = |name, help, result| {
            IntCounter::with_opts(options(name, help).const_label("result", result))
        };
        let results = |name, help| {
            Result::Ok(Results {
                ok: counter(name, help, "ok")?,
                error: counter(name, help, "error")?,
            })
        };
        let (requests, requests_help) =
            ("rejoin_consul_requests_total", "Requests by the target's watches.");
        let time_to_join = options(
            "rejoin_time_to_join_seconds",
            "How long each period of not being joined lasted.",
        );
        Ok(Self {
            target: target.to_owned(),
            writes: results(
                "rejoin_writes_total",
                "Writes of the target's file, or of its keys in Consul.",
            )?,
            reloads: results(
                "rejoin_reloads_total",
                "Pushes, joins or reloads applied to the agent.",
            )?,
            restarts: results(
                "rejoin_restarts_total",
                "Restarts of the agent, or leaves of its swarm.",
            )?,
            connections_closed: IntCounter::with_opts(options(
                "rejoin_connections_closed_total",
                "The agent's connections and connection attempts to a dead server that rejoin \
                 closed.",
            ))?,
            consul_requests: results(requests, requests_help)?,
            stale_answers: counter(requests, requests_help, "stale")?,
            consul_last_success: Gauge::with_opts(options(
                "rejoin_consul_last_success_timestamp_seconds",
                "When Consul last gave a fresh answer, or 0.",
            ))?,
            incidents: IntCounterVec::new(
                options(
                    "rejoin_incidents_total",
                    "Incidents that have ended, by their main cause.",
                ),
                &["reason"],
            )?,
            withheld: IntCounterVec::new(
                options(
                    "rejoin_actions_withheld_total",
                    "Repairs that a pause or observe_only withheld.",
                ),
                &["action"],
            )?,
            time_to_join: Histogram::with_opts(
                HistogramOpts::from(time_to_join).buckets(JOIN_BUCKETS.into()),
            )?,
        })
    }

    /// `wrote` is `None` after a failure, and false if the file was already right.
    pub fn write(&self, path: &Path, wrote: Option<bool>) {
        if wrote == Some(true) {
            tracing::info!(name = self.target, file = %path.display(), "wrote the file");
        }
        self.published(wrote);
    }

    /// The same for a key in Consul, without the log line.
    pub fn published(&self, wrote: Option<bool>) {
        if wrote != Some(false) {
            self.writes.count(wrote.is_some());
        }
    }

    pub fn reload(&self, ok: bool) {
        self.reloads.count(ok);
    }

    pub fn restart(&self, ok: bool) {
        self.restarts.count(ok);
    }

    pub fn connection_closed(&self) {
        self.connections_closed.inc();
    }

    pub fn consul_request(&self, outcome: QueryOutcome) {
        match outcome {
            QueryOutcome::Fresh { .. } => {
                self.consul_requests.count(true);
                let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                self.consul_last_success.set(now.as_secs_f64());
            }
            QueryOutcome::Stale => self.stale_answers.inc(),
            QueryOutcome::Failed => self.consul_requests.count(false),
        }
    }

    pub fn joined_after(&self, span: Duration) {
        self.time_to_join.observe(span.as_secs_f64());
    }

    pub fn incident(&self, reason: &str) {
        self.incidents.with_label_values(&[reason]).inc();
    }

    pub fn withheld(&self, kind: RepairKind) {
        self.withheld.with_label_values(&[kind.name()]).inc();
    }

    fn register(&self, registry: &Registry) -> Result<()> {
        let pairs = [&self.writes, &self.reloads, &self.restarts, &self.consul_requests];
        for counter in
            pairs.into_iter().flat_map(|pair| [&pair.ok, &pair.error]).chain([&self.stale_answers])
        {
            registry.register(Box::new(counter.clone()))?;
        }
        registry.register(Box::new(self.incidents.clone()))?;
        registry.register(Box::new(self.withheld.clone()))?;
        registry.register(Box::new(self.connections_closed.clone()))?;
        registry.register(Box::new(self.consul_last_success.clone()))?;
        registry.register(Box::new(self.time_to_join.clone()))
    }
}

/// The text of `/metrics`. A fresh registry each time leaves no series behind.
pub fn render(status: &Status, metrics: &[Metrics]) -> Result<String> {
    let scrape = Scrape(Registry::new());
    scrape.add(ProcessCollector::for_self())?;
    let version = [("version", env!("CARGO_PKG_VERSION"))];
    scrape.gauge("rejoin_build_info", "The running version.", &version, 1)?;
    let is_valid = u8::from(status.config_error.is_none());
    scrape.gauge(
        "rejoin_config_valid",
        "0 if the last reload of the config was refused.",
        &[],
        is_valid,
    )?;
    for target in &status.targets {
        scrape.target(target)?;
    }
    for metrics in metrics {
        metrics.register(&scrape.0)?;
    }
    TextEncoder::new().encode_to_string(&scrape.0.gather())
}

struct Scrape(Registry);

impl Scrape {
    fn add(&self, collector: impl Collector + 'static) -> Result<()> {
        self.0.register(Box::new(collector))
    }

    fn gauge(
        &self,
        name: &str,
        help: &str,
        labels: &[(&str, &str)],
        value: impl Into<f64>,
    ) -> Result<()> {
        let options = labels.iter().fold(Opts::new(name, help), |options, (label, value)| {
            options.const_label(*label, *value)
        });
        let gauge = Gauge::with_opts(options)?;
        gauge.set(value.into());
        self.add(gauge)
    }

    fn target(&self, status: &TargetStatus) -> Result<()> {
        let target = ("target", status.name.as_str());
        let gauge = |name, help, value: f64| self.gauge(name, help, &[target], value);
        gauge(
            "rejoin_joined",
            "1 if the agent is proven to be joined.",
            status.state.is_ready().into(),
        )?;
        gauge("rejoin_maintenance", "1 during planned work.", status.maintenance.is_some().into())?;
        gauge("rejoin_observe_only", "1 if the target only observes.", status.observe_only.into())?;
        if let Some(end) = status.maintenance.as_ref().and_then(|work| work.until) {
            let seconds = end.since(SystemTime::UNIX_EPOCH.into()).as_secs_f64();
            gauge("rejoin_maintenance_end_timestamp_seconds", "When a pause ends.", seconds)?;
        }
        gauge("rejoin_servers", "Servers on the last good list.", status.servers.len() as f64)?;
        gauge(
            "rejoin_servers_hash",
            "A hash of the server list. Equal lists have equal hashes.",
            status.servers.fingerprint().into(),
        )?;
        let skipped = status.skipped_instances as f64;
        gauge("rejoin_skipped_instances", "Matching instances with no usable address.", skipped)?;
        if let Some(heartbeat) = status.heartbeat {
            let age = heartbeat.age(Instant::now()).as_secs_f64();
            gauge("rejoin_heartbeat_age_seconds", "Time since the last heartbeat seen.", age)?;
            let ttl = heartbeat.ttl.as_secs_f64();
            gauge("rejoin_heartbeat_ttl_seconds", "Time allowed between heartbeats.", ttl)?;
        }
        for state in State::ALL {
            let labels = [target, ("state", state.name())];
            self.gauge(
                "rejoin_state",
                "1 for the target's current state.",
                &labels,
                state == status.state,
            )?;
        }
        for problem in &status.problems {
            let labels = [target, ("reason", problem.reason.name())];
            self.gauge("rejoin_problem", "1 for each current problem.", &labels, 1)?;
        }
        for warning in &status.warnings {
            let labels = [target, ("reason", warning.reason.name())];
            self.gauge("rejoin_warning", "1 for each current warning.", &labels, 1)?;
        }
        self.certificates(status)
    }

    /// Of several certificates with one label, the first to expire counts.
    fn certificates(&self, status: &TargetStatus) -> Result<()> {
        let mut earliest = BTreeMap::new();
        for CertificateExpiry { certificate, not_after } in status.certificates.iter().copied() {
            let known = earliest.entry(certificate).or_insert(not_after);
            *known = not_after.min(*known);
        }
        earliest.into_iter().try_for_each(|(certificate, not_after)| {
            self.gauge(
                "rejoin_certificate_expiry_timestamp_seconds",
                "When a certificate of the agent, its servers or rejoin expires.",
                &[("target", &status.name), ("certificate", certificate)],
                not_after.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::secs;

    #[test]
    fn each_kind_of_certificate_has_its_earliest_expiry() {
        let mut target = TargetStatus::starting("t", "nomad", false);
        for (certificate, at) in [("server", 9), ("client", 5), ("server", 7), ("server", 8)] {
            let not_after = SystemTime::UNIX_EPOCH + secs(at);
            target.certificates.push(CertificateExpiry { certificate, not_after });
        }
        let text = render(&Status { targets: vec![target], config_error: None }, &[]).unwrap();
        let name = "rejoin_certificate_expiry_timestamp_seconds";
        let series: Vec<_> = text.lines().filter_map(|line| line.strip_prefix(name)).collect();
        assert_eq!(
            series,
            [r#"{certificate="client",target="t"} 5"#, r#"{certificate="server",target="t"} 7"#]
        );
    }
}
