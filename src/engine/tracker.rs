//! Turns a stream of observations, from one or more datacenters, into a target's view.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::SavedList;
use super::last_good::LastGoodList;
use crate::consul::Observation;
use crate::consul::health::Service;
use crate::model::text::sha256_hex;
use crate::model::time::{Clock, secs};
use crate::model::{AddressFrom, Catalog, Problem, Selection, Selector, ServerSet};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TrackingPolicy {
    pub selector: Selector,
    /// In order of preference. Empty means the local one.
    pub datacenters: Vec<String>,
    pub remove_after: Duration,
}

impl TrackingPolicy {
    pub fn new(selector: Selector) -> Self {
        Self { selector, datacenters: Vec::new(), remove_after: secs(30) }
    }

    /// The query for the datacenter at this place.
    pub fn query(&self, place: usize) -> Service {
        let Selector { service: name, tags, .. } = self.selector.clone();
        Service { name, datacenter: self.datacenters.get(place).cloned(), tags }
    }

    /// Equal for two policies that choose among the same servers. It is saved with the list, so it
    /// must stay the same in every release.
    pub fn selection_id(&self) -> String {
        let Selector { service, tags, meta, address_from, port, .. } = &self.selector;
        let address_from = match address_from {
            AddressFrom::Service => "service",
            AddressFrom::Node => "node",
            AddressFrom::Tagged(tag) => tag,
        };
        let (tags, meta) = (BTreeSet::from_iter(tags), BTreeSet::from_iter(meta));
        let parts = serde_json::json!([service, tags, meta, address_from, port, self.datacenters]);
        format!("{:.16}", sha256_hex(parts.to_string().as_bytes()))
    }
}

/// Where the last good list came from. A saved one ends with a good answer from Consul.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ListOrigin {
    #[default]
    Consul,
    Saved,
    /// Saved before the agent's file was last written. A save may have failed in between.
    SavedBeforeFile,
    /// Saved while the config selected other servers. It is held, so that a typing mistake loses
    /// nothing, but nothing new may be made from it.
    OtherSelection,
    /// The target watches no service, so its list stays empty.
    NoService,
}

/// What a reconciler knows about its servers.
#[derive(Clone, Debug, Default)]
pub struct ServerView {
    /// The last good list. Once it has a server, it is never empty again.
    pub servers: ServerSet,
    pub origin: ListOrigin,
    /// What Consul says now, if it gives a fresh answer.
    pub current: Option<Selection>,
    /// Why the list is not being updated.
    pub problem: Option<Problem>,
    pub datacenter: Option<String>,
    /// Grows with each change to the above.
    pub revision: u64,
}

impl ServerView {
    /// Whether Consul has answered or failed yet, or need not.
    pub fn has_answer(&self) -> bool {
        self.current.is_some() || self.problem.is_some() || self.origin == ListOrigin::NoService
    }
}

#[derive(Debug, Default)]
struct Datacenter {
    selection: Observation<Selection>,
    empty_since: Option<Instant>,
}

impl Datacenter {
    fn good_answer(&self) -> Option<&Selection> {
        self.selection.fresh().filter(|selection| selection.problem.is_none())
    }
}

#[derive(Debug)]
pub struct ServerTracker {
    policy: TrackingPolicy,
    /// The datacenters that were left for being empty, in order.
    skipped: Vec<Datacenter>,
    active: Datacenter,
    last_good: LastGoodList,
    selection_id: String,
    /// The selection that the list belongs to, if that is known.
    list_selection: Option<String>,
    view: ServerView,
    has_changed: bool,
}

impl ServerTracker {
    pub fn new(policy: TrackingPolicy, saved: SavedList, origin: ListOrigin) -> Self {
        Self {
            selection_id: policy.selection_id(),
            list_selection: saved.selection,
            policy,
            skipped: Vec::new(),
            active: Datacenter::default(),
            view: ServerView { servers: saved.servers.clone(), origin, ..ServerView::default() },
            last_good: LastGoodList::new(saved.servers),
            has_changed: false,
        }
    }

    pub fn view(&self) -> &ServerView {
        &self.view
    }

    pub fn policy(&self) -> &TrackingPolicy {
        &self.policy
    }

    pub fn list_to_save(&self) -> SavedList {
        SavedList { servers: self.view.servers.clone(), selection: self.list_selection.clone() }
    }

    /// How many of the policy's datacenters must be watched now.
    pub fn watch_count(&self) -> usize {
        self.skipped.len() + usize::from(self.policy.selector.has_service())
    }

    /// Takes in an answer from the policy's datacenter at `position`. Call `advance` next.
    pub fn observe(&mut self, position: usize, observation: &Observation<Catalog>, now: Instant) {
        let is_active = position == self.skipped.len();
        let active = is_active.then_some(&mut self.active);
        let Some(datacenter) = active.or(self.skipped.get_mut(position)) else { return };
        datacenter.selection =
            observation.map(|catalog| self.policy.selector.select(catalog, &self.view.servers));
        let is_empty = datacenter.selection.fresh().is_some_and(|found| found.accepted.is_empty());
        datacenter.empty_since = is_empty.then(|| datacenter.empty_since.unwrap_or(now));
        self.has_changed = true;
    }

    /// Brings the view up to date with the answers and the time.
    pub fn advance(&mut self, clock: &mut Clock) {
        self.choose_datacenter(clock);
        let remove_after = self.policy.remove_after;
        let good = self.active.good_answer();
        if !self.has_changed
            && !good.is_some_and(|_| self.last_good.removal_is_due(remove_after, clock))
        {
            return;
        }
        self.has_changed = false;
        let current = self.active.selection.fresh();
        if let Some(selection) = current {
            self.last_good.note_absences(&selection.accepted, clock.now);
        }
        let mut origin = self.view.origin;
        if let Some(found) = good {
            // Servers of another selection may be of another cluster, and must not be mixed in.
            let is_same = self.list_selection.as_ref() == Some(&self.selection_id);
            self.last_good.accept(
                found,
                if is_same { remove_after } else { Duration::ZERO },
                clock,
            );
            (self.list_selection, origin) = (Some(self.selection_id.clone()), ListOrigin::Consul);
        } else if let Observation::Stale(old, _) = &self.active.selection {
            // An old list beats none, but never one that we already hold.
            if self.last_good.servers.is_empty() && old.problem.is_none() {
                self.last_good = LastGoodList::new(old.accepted.clone());
                self.list_selection = Some(self.selection_id.clone());
            }
        }
        let too_few = current.and_then(|selection| selection.problem.as_ref());
        let problem = match &self.active.selection {
            // The next datacenter has yet to answer, so the last one's problem stands.
            Observation::Pending => self.view.problem.as_ref(),
            answered => answered.problem().or(too_few),
        };
        self.view = ServerView {
            servers: self.last_good.servers.clone(),
            origin,
            current: current.cloned(),
            problem: problem.cloned(),
            datacenter: self.policy.datacenters.get(self.skipped.len()).cloned(),
            revision: self.view.revision + 1,
        };
    }

    fn choose_datacenter(&mut self, clock: &mut Clock) {
        let recovered = self.skipped.iter().position(|one| one.good_answer().is_some());
        if let Some(first) = recovered {
            self.skipped.truncate(first + 1);
            self.active = self.skipped.remove(first);
        }
        let has_another = self.watch_count() < self.policy.datacenters.len();
        let give_up_at = self.active.empty_since.map(|since| since + self.policy.remove_after);
        if has_another && give_up_at.is_some_and(|moment| clock.reached(moment)) {
            self.skipped.push(std::mem::take(&mut self.active));
            self.has_changed = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroU16;

    use super::*;
    use crate::model::{Instance, Reason};

    /// A tracker on simulated time, whose servers are named by one letter each.
    struct Fixture {
        tracker: ServerTracker,
        now: Instant,
    }

    impl Fixture {
        fn new(min_servers: usize, datacenters: &[&str]) -> Self {
            let policy = TrackingPolicy {
                selector: Selector { min_servers, ..Selector::new("nomad") },
                datacenters: datacenters.iter().map(|name| name.to_string()).collect(),
                remove_after: secs(30),
            };
            Self {
                tracker: ServerTracker::new(policy, SavedList::default(), ListOrigin::Consul),
                now: Instant::now(),
            }
        }

        fn observe(&mut self, position: usize, observation: Observation<Catalog>) -> String {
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
        Catalog {
            instances: names.chars().map(instance).map(Into::into).collect(),
            ..Catalog::default()
        }
    }

    fn fresh(names: &str) -> Observation<Catalog> {
        Observation::Fresh(catalog(names))
    }

    fn stale(names: &str) -> Observation<Catalog> {
        Observation::Stale(catalog(names), Problem::new(Reason::ConsulStale, "old"))
    }

    fn failed() -> Observation<Catalog> {
        Observation::Failed(Problem::new(Reason::ConsulUnreachable, "down"))
    }

    #[test]
    fn a_server_is_added_at_once_and_dropped_after_a_while() {
        let mut fixture = Fixture::new(1, &[]);
        assert_eq!(fixture.observe(0, fresh("ab")), "ab");
        assert_eq!(fixture.observe(0, fresh("bc")), "abc");
        assert_eq!(fixture.after(29), "abc");
        assert_eq!(fixture.after(1), "bc");
    }

    #[test]
    fn a_server_that_has_not_changed_is_not_copied() {
        let mut fixture = Fixture::new(1, &[]);
        let mut first_after = |names| {
            fixture.observe(0, fresh(names));
            fixture.tracker.view().servers.iter().next().unwrap().clone()
        };
        assert!(std::sync::Arc::ptr_eq(&first_after("a"), &first_after("ab")));
    }

    #[test]
    fn a_flapping_server_stays() {
        let mut fixture = Fixture::new(1, &[]);
        for _ in 0..10 {
            assert_eq!(fixture.observe(0, fresh("ab")), "ab");
            fixture.observe(0, fresh("a"));
            assert_eq!(fixture.after(20), "ab");
        }
    }

    #[test]
    fn nothing_bad_replaces_the_list() {
        for bad in [fresh(""), fresh("z"), stale("yz"), failed()] {
            let mut fixture = Fixture::new(2, &[]);
            fixture.observe(0, fresh("abc"));
            fixture.observe(0, fresh("ab"));
            fixture.observe(0, bad);
            assert_eq!(fixture.after(3600), "abc");
            assert!(fixture.tracker.view().problem.is_some());
        }
    }

    #[test]
    fn servers_long_gone_leave_as_their_replacement_arrives() {
        let mut fixture = Fixture::new(1, &[]);
        fixture.observe(0, fresh("ab"));
        fixture.observe(0, fresh(""));
        fixture.after(75);
        assert_eq!(fixture.observe(0, fresh("c")), "c");
    }

    #[test]
    fn the_id_of_a_selection_never_changes() {
        // The start of the SHA-256 of ["nomad",[],[],"service",null,[]].
        assert_eq!(Fixture::new(1, &[]).tracker.selection_id, "e908782a07f7b51d");
    }

    #[test]
    fn a_stale_answer_is_better_than_no_list() {
        assert_eq!(Fixture::new(1, &[]).observe(0, stale("a")), "a");
    }

    #[test]
    fn failover_follows_lasting_emptiness_and_fails_back() {
        let mut fixture = Fixture::new(1, &["near", "far"]);
        fixture.observe(0, fresh("a"));
        fixture.observe(0, fresh(""));
        fixture.after(29);
        assert_eq!(fixture.tracker.watch_count(), 1);
        fixture.after(1);
        assert_eq!(fixture.observe(1, fresh("x")), "x");
        assert_eq!(fixture.observe(0, failed()), "x");
        assert_eq!(fixture.tracker.view().datacenter.as_deref(), Some("far"));
        assert_eq!(fixture.observe(0, fresh("b")), "bx");
        assert_eq!((fixture.after(30), fixture.tracker.watch_count()), ("b".into(), 1));
    }

    #[test]
    fn errors_never_cause_failover_and_the_list_of_datacenters_ends() {
        let mut fixture = Fixture::new(1, &["near", "far"]);
        fixture.observe(0, fresh(""));
        fixture.observe(0, failed());
        fixture.after(3600);
        assert_eq!(fixture.tracker.watch_count(), 1);
        fixture.observe(0, fresh(""));
        fixture.after(30);
        fixture.observe(1, fresh(""));
        fixture.after(3600);
        assert_eq!(fixture.tracker.watch_count(), 2);
    }
}
