//! One host with a template target, and an agent that loads the file when it is reloaded.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use rejoin::agents::template::logic::{
    Action, AppliedFile, Event, InstallAction, InstallEvent, Options, Rendered, Staged,
    TemplateReconciler,
};
use rejoin::consul::KvWrite;
use rejoin::engine::{TargetSettings, Wakeup};
use rejoin::model::text::{sha256_hex, some_of};
use rejoin::model::{Reason, Secret, Selector, ServerSet, State};

use super::faults::{Change, random_changes, random_options};
use super::sabotage::{Saboteur, Vice};
use crate::harness::consul::Consul;
use crate::harness::daemon::{Daemon, StateDisk};
use crate::harness::timeline::{Timeline, delay};
use crate::harness::{Checked, MINUTE, Ms, NEVER, Rule, SECOND, Violation, problem, require};

pub const VALUE_KEY: &str = "value";
const FAULTS_LAST: Ms = 40 * SECOND;
/// Covers a slept-through long poll and the longest backoffs.
const TO_CONVERGE: Ms = 3 * MINUTE;

/// A call takes effect when it arrives, and its reply takes time too.
enum Message {
    Call(Action),
    Reply(Event),
}

#[derive(Default)]
pub struct Log {
    pub reloads: usize,
    pub kills_with_a_reload_owed: usize,
}

#[derive(Default)]
pub struct World {
    now: Ms,
    rng: Rng,
    options: Options,
    vice: Option<Vice>,
    is_traced: bool,
    changes: Timeline<Change>,
    messages: Timeline<Message>,
    consul: Consul,
    daemon: Option<Daemon<Saboteur>>,
    state: StateDisk,
    record: Option<AppliedFile>,
    file: Option<String>,
    staged: Option<String>,
    /// What the agent runs with.
    loaded: Option<String>,
    check_fails: bool,
    reload_fails: bool,
    is_folder_broken: bool,
    kills_after_rename: bool,
    log: Log,
}

fn render(servers: &ServerSet, value: Option<&Secret>) -> String {
    format!("{} {}", some_of(servers.addresses()), value.map_or("", Secret::expose))
}

impl World {
    /// Runs a seed's schedule of faults, and the recovery after it.
    pub fn run_seed(seed: u64, vice: Option<Vice>, is_traced: bool) -> Result<Log, Violation> {
        let mut rng = Rng::with_seed(seed);
        let (options, changes) = (random_options(&mut rng), random_changes(&mut rng, FAULTS_LAST));
        let mut world = Self { rng, options, vice, is_traced, changes, ..Self::default() };
        world.trace(&world.options);
        [Change::List(0), Change::Value(0), Change::StartRejoin]
            .into_iter()
            .for_each(|it| world.apply(it));
        world.run_until(FAULTS_LAST)?;
        world.converge()?;
        Ok(world.log)
    }

    fn converge(&mut self) -> Checked {
        loop {
            self.run_until(self.now + SECOND)?;
            let data = self.consul.data();
            let listed = Selector::new("s").select(&data.catalog()).healthy;
            let value = data.value(VALUE_KEY).filter(|_| !self.options.values.is_empty());
            let is_written = self.file == Some(render(&listed, value.as_ref()));
            let is_done = is_written && self.daemon.as_ref().unwrap().status.state == State::Joined;
            if is_done && self.loaded == self.file {
                return Ok(());
            }
            if self.now > FAULTS_LAST + TO_CONVERGE {
                require(is_done, Rule::Converges, "did not converge", self.now)?;
                return require(
                    false,
                    Rule::NoLostReload,
                    "the agent never loaded the file",
                    self.now,
                );
            }
        }
    }

    fn trace(&self, what: &dyn fmt::Debug) {
        if self.is_traced {
            eprintln!("{:>7} ms  {what:?}", self.now);
        }
    }

    fn run_until(&mut self, end: Ms) -> Checked {
        loop {
            let daemon_due = self.daemon.as_ref().map_or(NEVER, Daemon::due);
            self.now = self.changes.due().min(self.messages.due()).min(daemon_due).min(end + 1);
            if self.now > end {
                self.now = end;
                return Ok(());
            }
            if self.now == self.changes.due() {
                let change = self.changes.pop();
                self.apply(change);
            } else if self.now == self.messages.due() {
                match self.messages.pop() {
                    Message::Call(action) => {
                        let event = self.execute(action);
                        self.messages.add(self.now + delay(&mut self.rng), Message::Reply(event));
                    }
                    Message::Reply(event) => {
                        self.trace(&event);
                        self.turn(Wakeup::ActionEnded(event))?;
                    }
                }
            } else if let Some(daemon) = &mut self.daemon {
                let wakeup =
                    daemon.step(&mut self.consul, &mut self.state, self.now, &mut self.rng);
                wakeup.map_or(Ok(()), |wakeup| self.turn(wakeup))?;
            }
        }
    }

    fn turn(&mut self, wakeup: Wakeup<Event>) -> Checked {
        let daemon = self.daemon.as_mut().unwrap();
        let has_record = self.record.is_some();
        for action in daemon.turn(wakeup, &self.state, has_record, self.now, &mut self.rng)? {
            self.trace(&action);
            let changes =
                matches!(action, Action::Install(InstallAction::Replace) | Action::Reload(_));
            require(
                !(changes && self.state.is_paused),
                Rule::StillWhilePaused,
                "acted while paused",
                self.now,
            )?;
            self.messages.add(self.now + delay(&mut self.rng), Message::Call(action));
        }
        Ok(())
    }

    fn execute(&mut self, action: Action) -> Event {
        let unless = |fails: bool, reason| if fails { Err(problem(reason)) } else { Ok(()) };
        let writable = unless(self.is_folder_broken, Reason::WriteFailed);
        match action {
            Action::Install(action) => Event::Install(match action {
                InstallAction::Render(input) => {
                    let text = render(&input.servers, input.values.get("v"));
                    InstallEvent::Rendered(Ok(Rendered::new(text, input)))
                }
                InstallAction::Stage(contents) => {
                    self.staged = Some(contents.text.expose().to_owned());
                    InstallEvent::Staged(match self.staged == self.file {
                        true => Ok(Staged::NotNeeded),
                        false => writable.map(|()| Staged::NewContents),
                    })
                }
                InstallAction::Check(_) => {
                    InstallEvent::Checked(unless(self.check_fails, Reason::CheckFailed))
                }
                InstallAction::Replace => InstallEvent::Replaced(writable.map(|()| self.rename())),
                InstallAction::ReadDigest => InstallEvent::DigestRead(
                    self.file.as_ref().map(|text| sha256_hex(text.as_bytes())),
                ),
            }),
            Action::SaveRecord(record) => {
                Event::RecordSaved(self.state.save(&mut self.record, record))
            }
            Action::Reload(_) => {
                Event::Reloaded(unless(self.reload_fails, Reason::ReloadFailed).map(|()| {
                    self.loaded = self.file.clone();
                    self.log.reloads += 1;
                }))
            }
            Action::ReadValue { .. } | Action::Probe(_) => unreachable!("none is configured"),
        }
    }

    fn rename(&mut self) {
        self.file = self.staged.take();
        if self.kills_after_rename {
            self.changes.add(self.now + self.rng.u64(..30), Change::KillRejoin);
        }
    }

    fn apply(&mut self, change: Change) {
        self.trace(&change);
        match change {
            Change::List(number) => {
                let server = format!("192.0.2.{}:80", number + 1).parse().unwrap();
                self.consul.list_only(&ServerSet::from_iter([server]));
            }
            Change::Value(number) => {
                let (key, value) = (VALUE_KEY.to_owned(), Secret::new(format!("v{number}")));
                self.consul.write(KvWrite::Delete { key: key.clone() });
                self.consul.write(KvWrite::Set { key, value, flags: 0, unless_changed_since: 0 });
            }
            Change::Consul(behaviour) => self.consul.behave(behaviour),
            Change::Edit(text) => self.file = text.map(str::to_owned),
            Change::CheckFails(fails) => self.check_fails = fails,
            Change::ReloadFails(fails) => self.reload_fails = fails,
            Change::BrokenFolder(is_broken) => self.is_folder_broken = is_broken,
            Change::Paused(is_paused) => self.state.is_paused = is_paused,
            Change::KillAfterRename => self.kills_after_rename = true,
            Change::KillRejoin => {
                self.log.kills_with_a_reload_owed += usize::from(self.loaded != self.file);
                (self.daemon, self.messages) = (None, Timeline::default());
            }
            Change::StartRejoin => self.start_rejoin(),
            Change::EndFaults => {
                // Only a kill that was set off by a rename can still be waiting.
                self.changes = Timeline::default();
                self.start_rejoin();
            }
        }
        if let Some(daemon) = &mut self.daemon {
            daemon.consul_changed(self.now);
        }
    }

    fn start_rejoin(&mut self) {
        self.kills_after_rename = false;
        if self.daemon.is_none() {
            let mut target = TargetSettings::new("t", "template", Selector::new("s"));
            target.policy.remove_after = Duration::ZERO;
            let real = TemplateReconciler::new(self.options.clone(), self.record.clone());
            let reconciler = Saboteur { real, vice: self.vice };
            self.daemon = Some(Daemon::start(
                target,
                reconciler,
                &self.state,
                &ServerSet::default(),
                self.now,
            ));
        }
    }
}
