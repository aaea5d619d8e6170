//! The drop-in, and when to write it.
//!
//! Consul adds up the `retry_join` lists of all its files, so this one never displaces the
//! operator's. It sets nothing else, because any other key would override theirs.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Action, JoinAddress};
use crate::engine::{Inputs, Job};
use crate::model::time::{Clock, millis, secs};
use crate::model::{Problem, Syntax};

const HEADER: &str =
    "# Written by rejoin, which undoes any edit. To stop it: rejoin pause consul_agent\n";
/// How often the file is compared with what it should hold.
const PERIOD: Duration = secs(12);
const RETRY: Duration = secs(2);
/// At a first start, the drop-in waits this long for Consul, so that it is written once.
const FIRST_ANSWER: Duration = millis(250);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WantedFile {
    pub entries: Vec<JoinAddress>,
    /// We hold no list, or one that may be older than the file's.
    pub keeps_existing: bool,
}

impl WantedFile {
    pub fn render(&self, syntax: Syntax) -> String {
        let entries = self.entries.iter().map(|entry| Value::String(entry.to_string()));
        match syntax {
            Syntax::Hcl => {
                let list: String = entries.map(|entry| format!("  {entry},\n")).collect();
                format!("{HEADER}retry_join = [\n{list}]\n")
            }
            Syntax::Json => format!("{:#}\n", json!({"retry_join": Value::from_iter(entries)})),
        }
    }
}

#[derive(Debug, Default)]
pub struct DropIn {
    wanted: Option<WantedFile>,
    started_at: Option<Instant>,
    job: Job,
    last: Option<Result<(), Problem>>,
}

impl DropIn {
    pub fn plan(
        &mut self,
        inputs: Inputs,
        wanted: WantedFile,
        clock: &mut Clock,
    ) -> Option<Action> {
        let started_at = *self.started_at.get_or_insert(clock.now);
        if !inputs.view.has_answer() && !clock.reached(started_at + FIRST_ANSWER) {
            return None;
        }
        if self.wanted.as_ref() != Some(&wanted) {
            self.job.run_now(clock);
            self.wanted = Some(wanted.clone());
        }
        (inputs.may_act && self.job.is_due(clock)).then(|| {
            self.job.start(clock);
            Action::SyncFile(wanted)
        })
    }

    pub fn synced(&mut self, outcome: Result<(), Problem>, clock: &mut Clock) {
        self.job.finish(clock.on_beat(if outcome.is_ok() { PERIOD } else { RETRY }), clock);
        self.last = Some(outcome);
    }

    pub fn was_tried(&self) -> bool {
        self.last.is_some()
    }

    pub fn is_running(&self) -> bool {
        self.job.is_running()
    }

    pub fn is_written(&self) -> bool {
        self.last == Some(Ok(()))
    }

    pub fn problem(&self) -> Option<&Problem> {
        self.last.as_ref()?.as_ref().err()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_sets_only_retry_join_and_parses_back() {
        for texts in [&[][..], &["consul.example", "10.0.0.1:9301", "fd00::1", "[fd00::2]:9301"]] {
            let entries = texts.iter().map(|text| text.parse().unwrap()).collect();
            let file = WantedFile { entries, keeps_existing: false };
            let expected = json!({"retry_join": texts});
            assert_eq!(hcl::from_str::<Value>(&file.render(Syntax::Hcl)).unwrap(), expected);
            assert_eq!(file.render(Syntax::Json).parse::<Value>().unwrap(), expected);
        }
    }
}
