//! Turns a stream of observations, from one or more datacenters, into a target's view.

use std::time::{Duration, Instant};

use super::held::Held;
use super::{Catalog, Selection, Selector, ServerSet};
use crate::consul;
use crate::problem::Problem;
use crate::schedule::Clock;

pub type Observation = consul::Observation<Catalog>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub selector: Selector,
    /// In order of preference. Empty means the local one.
    pub datacenters: Vec<String>,
    pub remove_after: Duration,
}

/// What a reconciler knows about its servers.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// The last good list. Once it has a server, it is never empty again.
    pub servers: ServerSet,
    /// What Consul says now, if it gives a fresh answer.
    pub current: Option<Selection>,
    /// Why the list is only being held.
    pub problem: Option<Problem>,
    pub datacenter: Option<String>,
    /// Grows with each change to the above.
    pub revision: u64,
}

impl View {
    /// Whether Consul has answered or failed yet.
    pub fn has_heard(&self) -> bool {
        self.current.is_some() || self.problem.is_some()
    }
}

#[derive(Debug, Default)]
struct Datacenter {
    selection: consul::Observation<Selection>,
    empty_since: Option<Instant>,
}

impl Datacenter {
    fn good_list(&self) -> Option<&ServerSet> {
        let good = self.selection.fresh().filter(|selection| selection.problem.is_none());
        good.map(|selection| &selection.healthy)
    }
}

#[derive(Debug)]
pub struct Tracker {
    policy: Policy,
    /// The datacenters that were left for being empty, in order.
    passed_over: Vec<Datacenter>,
    active: Datacenter,
    held: Held,
    view: View,
    has_news: bool,
}

impl Tracker {
    pub fn new(policy: Policy, saved: ServerSet) -> Self {
        Self {
            policy,
            passed_over: Vec::new(),
            active: Datacenter::default(),
            view: View { servers: saved.clone(), ..View::default() },
            held: Held::new(saved),
            has_news: false,
        }
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    /// How many of the policy's datacenters must be watched now.
    pub fn watch_count(&self) -> usize {
        self.passed_over.len() + 1
    }

    /// Takes in news from the policy's datacenter at `position`. Call `advance` next.
    pub fn observe(&mut self, position: usize, observation: &Observation, now: Instant) {
        let is_active = position == self.passed_over.len();
        let active = is_active.then_some(&mut self.active);
        let Some(datacenter) = active.or(self.passed_over.get_mut(position)) else { return };
        datacenter.selection = observation.map(|catalog| self.policy.selector.select(catalog));
        let is_empty = datacenter.selection.fresh().is_some_and(|found| found.healthy.is_empty());
        datacenter.empty_since = is_empty.then(|| datacenter.empty_since.unwrap_or(now));
        self.has_news = true;
    }

    /// Brings the view up to date with the news and the time.
    pub fn advance(&mut self, clock: &mut Clock) {
        self.choose_datacenter(clock);
        let remove_after = self.policy.remove_after;
        let good = self.active.good_list();
        if !self.has_news && !good.is_some_and(|_| self.held.removal_is_due(remove_after, clock)) {
            return;
        }
        self.has_news = false;
        let current = self.active.selection.fresh();
        if let Some(selection) = current {
            self.held.note_absences(&selection.healthy, clock.now);
        }
        if let Some(healthy) = good {
            self.held.accept(healthy, remove_after, clock);
        } else if let consul::Observation::Stale(old, _) = &self.active.selection {
            // An old list beats none, but never one that we already hold.
            if self.held.servers.is_empty() && old.problem.is_none() {
                self.held = Held::new(old.healthy.clone());
            }
        }
        let shortfall = current.and_then(|selection| selection.problem.as_ref());
        let problem = match &self.active.selection {
            // The next datacenter has yet to answer, so the last one's problem stands.
            consul::Observation::Pending => self.view.problem.as_ref(),
            answered => answered.problem().or(shortfall),
        };
        self.view = View {
            servers: self.held.servers.clone(),
            current: current.cloned(),
            problem: problem.cloned(),
            datacenter: self.policy.datacenters.get(self.passed_over.len()).cloned(),
            revision: self.view.revision + 1,
        };
    }

    fn choose_datacenter(&mut self, clock: &mut Clock) {
        let recovered = self.passed_over.iter().position(|one| one.good_list().is_some());
        if let Some(earlier) = recovered.and_then(|first| self.passed_over.drain(first..).next()) {
            self.active = earlier;
        }
        let has_another = self.watch_count() < self.policy.datacenters.len();
        let give_up_at = self.active.empty_since.map(|since| since + self.policy.remove_after);
        if has_another && give_up_at.is_some_and(|moment| clock.reached(moment)) {
            self.passed_over.push(std::mem::take(&mut self.active));
            self.has_news = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU16;

    use super::*;
    use crate::problem::Reason;
    use crate::schedule::secs;
    use crate::servers::Instance;

    /// A tracker on simulated time, whose servers are named by one letter each.
    struct Rig {
        tracker: Tracker,
        now: Instant,
    }

    impl Rig {
        fn new(min_servers: usize, datacenters: &[&str]) -> Self {
            let policy = Policy {
                selector: Selector { min_servers, ..Selector::new("nomad") },
                datacenters: datacenters.iter().map(|name| name.to_string()).collect(),
                remove_after: secs(30),
            };
            Self { tracker: Tracker::new(policy, ServerSet::default()), now: Instant::now() }
        }

        fn hear(&mut self, position: usize, observation: Observation) -> String {
            self.tracker.observe(position, &observation, self.now);
            self.after(0)
        }

        fn after(&mut self, seconds: u64) -> String {
            self.now += secs(seconds);
            self.tracker.advance(&mut Clock::new(self.now, &mut fastrand::Rng::with_seed(1)));
            self.tracker.view().servers.addresses().map(|one| one.host.to_string()).collect()
        }
    }

    fn catalog(names: &str) -> Catalog {
        let instance = |name: char| Instance {
            service_address: name.to_string().as_str().into(),
            port: NonZeroU16::new(1),
            ..Instance::default()
        };
        Catalog { instances: names.chars().map(instance).collect(), similar_service: None }
    }

    fn fresh(names: &str) -> Observation {
        Observation::Fresh(catalog(names))
    }

    fn stale(names: &str) -> Observation {
        Observation::Stale(catalog(names), Problem::new(Reason::ConsulStale, "old"))
    }

    fn failed() -> Observation {
        Observation::Failed(Problem::new(Reason::ConsulUnreachable, "down"))
    }

    #[test]
    fn a_server_is_added_at_once_and_dropped_after_a_while() {
        let mut rig = Rig::new(1, &[]);
        assert_eq!(rig.hear(0, fresh("ab")), "ab");
        assert_eq!(rig.hear(0, fresh("bc")), "abc");
        assert_eq!(rig.after(29), "abc");
        assert_eq!(rig.after(1), "bc");
    }

    #[test]
    fn a_flapping_server_stays() {
        let mut rig = Rig::new(1, &[]);
        for _ in 0..10 {
            assert_eq!(rig.hear(0, fresh("ab")), "ab");
            rig.hear(0, fresh("a"));
            assert_eq!(rig.after(20), "ab");
        }
    }

    #[test]
    fn nothing_bad_replaces_the_list() {
        for bad in [fresh(""), fresh("z"), stale("yz"), failed()] {
            let mut rig = Rig::new(2, &[]);
            rig.hear(0, fresh("abc"));
            rig.hear(0, fresh("ab"));
            rig.hear(0, bad);
            assert_eq!(rig.after(3600), "abc");
            assert!(rig.tracker.view().problem.is_some());
        }
    }

    #[test]
    fn servers_long_gone_leave_as_their_replacement_arrives() {
        let mut rig = Rig::new(1, &[]);
        rig.hear(0, fresh("ab"));
        rig.hear(0, fresh(""));
        rig.after(75);
        assert_eq!(rig.hear(0, fresh("c")), "c");
    }

    #[test]
    fn a_stale_answer_is_better_than_no_list() {
        assert_eq!(Rig::new(1, &[]).hear(0, stale("a")), "a");
    }

    #[test]
    fn failover_follows_lasting_emptiness_and_fails_back() {
        let mut rig = Rig::new(1, &["near", "far"]);
        rig.hear(0, fresh("a"));
        rig.hear(0, fresh(""));
        rig.after(29);
        assert_eq!(rig.tracker.watch_count(), 1);
        rig.after(1);
        assert_eq!(rig.hear(1, fresh("x")), "x");
        assert_eq!(rig.hear(0, failed()), "x");
        assert_eq!(rig.tracker.view().datacenter.as_deref(), Some("far"));
        assert_eq!(rig.hear(0, fresh("b")), "bx");
        assert_eq!((rig.after(30), rig.tracker.watch_count()), ("b".into(), 1));
    }

    #[test]
    fn errors_never_cause_failover_and_the_list_of_datacenters_ends() {
        let mut rig = Rig::new(1, &["near", "far"]);
        rig.hear(0, fresh(""));
        rig.hear(0, failed());
        rig.after(3600);
        assert_eq!(rig.tracker.watch_count(), 1);
        rig.hear(0, fresh(""));
        rig.after(30);
        rig.hear(1, fresh(""));
        rig.after(3600);
        assert_eq!(rig.tracker.watch_count(), 2);
    }
}
