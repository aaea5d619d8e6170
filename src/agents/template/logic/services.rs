//! A template's further services. Each has a last good list of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Action;
use crate::consul::Observation;
use crate::engine::{
    Leftovers, ServerView, ServiceWatch, StateFileStatus, TrackedList, TrackingPolicy,
};
use crate::model::time::Clock;
use crate::model::{Catalog, Problem};

#[derive(Debug)]
pub struct Services(BTreeMap<String, TrackedList>);

impl Services {
    pub fn new(
        policies: &BTreeMap<String, TrackingPolicy>,
        mut leftovers: BTreeMap<String, Leftovers>,
    ) -> Self {
        let track = |(name, policy): (&String, &TrackingPolicy)| {
            let leftovers = leftovers.remove(name).unwrap_or_default();
            (name.clone(), TrackedList::new(policy.clone(), leftovers, Duration::ZERO))
        };
        Self(policies.iter().map(track).collect())
    }

    pub fn watches(&self) -> Vec<ServiceWatch> {
        let mut watches = Vec::new();
        for (name, list) in &self.0 {
            let watch =
                |place| ServiceWatch { list: name.clone(), place, query: list.query(place) };
            watches.extend((0..list.watch_count()).map(watch));
        }
        watches
    }

    pub fn observe(&mut self, watch: &ServiceWatch, catalog: &Observation<Catalog>, clock: &Clock) {
        if let Some(list) = self.0.get_mut(&watch.list) {
            list.observe(watch.place, catalog, clock.now);
        }
    }

    pub fn plan(&mut self, actions: &mut Vec<Action>, files: StateFileStatus, clock: &mut Clock) {
        for (name, list) in &mut self.0 {
            let to_save = list.advance(files, clock);
            actions.extend(to_save.map(|list| Action::SaveList { name: name.clone(), list }));
        }
    }

    pub fn saved(&mut self, name: &str, outcome: Result<(), Problem>, clock: &mut Clock) {
        if let Some(list) = self.0.get_mut(name) {
            list.saved(outcome, clock);
        }
    }

    pub fn views(&self) -> impl Iterator<Item = (&String, &ServerView)> {
        self.0.iter().map(|(name, list)| (name, list.view()))
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        self.0.iter().flat_map(|(name, list)| {
            list.view().problem.iter().chain(list.save_problem()).map(move |problem| Problem {
                message: format!("services.{name}: {}", problem.message),
                ..problem.clone()
            })
        })
    }
}
