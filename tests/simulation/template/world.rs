//! One host with a template target, and an agent that loads the file when it is reloaded.

mod races;

use std::fmt;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use rejoin::agents::template::logic::{
    Action, AppliedFile, Event, FileState, InstallAction, InstallEvent, ListDigests, Options,
    RenderInput, Rendered, Staged, TemplateReconciler,
};
use rejoin::consul::KvWrite;
use rejoin::engine::{ActionId, Leftovers, SavedList, ServiceWatch, TargetSettings, Wakeup};
use rejoin::model::text::{sha256_hex, some_of};
use rejoin::model::{Reason, Secret, Selector, ServerSet, State};

use super::faults::{Change, random_changes, random_options};
use super::sabotage::{Saboteur, Vice};
use crate::harness::consul::Consul;
use crate::harness::daemon::{Daemon, ProductRng, StateDisk};
use crate::harness::timeline::{Timeline, delay};
use crate::harness::{Checked, MINUTE, Ms, NEVER, Rule, SECOND, Violation, problem, require};

pub const VALUE_KEY: &str = "value";
const FURTHER: &str = "further";
const FAULTS_LAST: Ms = 40 * SECOND;
/// Covers a slept-through long poll and the longest backoffs.
const TO_CONVERGE: Ms = 3 * MINUTE;

/// A call takes effect when it arrives, and its reply takes time too.
enum Message {
    Call(ActionId, Action),
    Reply(ActionId, Event),
}

/// Which lists the file is made from. They are of one service, but each is saved on its own.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Lists {
    #[default]
    Own,
    Further,
    Both,
}

#[derive(Default)]
pub struct Log {
    pub reloads: usize,
    pub kills_with_a_reload_owed: usize,
    pub stops_that_waited: usize,
}

#[derive(Default)]
pub struct World {
    pub now: Ms,
    rng: Rng,
    product_rng: ProductRng,
    options: Options,
    remove_after: Duration,
    vice: Option<Vice>,
    is_traced: bool,
    changes: Timeline<Change>,
    messages: Timeline<Message>,
    pub consul: Consul,
    pub daemon: Option<Daemon<Saboteur>>,
    pub state: StateDisk,
    lists: Lists,
    further_list: Option<SavedList>,
    further_list_saved_at: Option<Ms>,
    record: Option<AppliedFile>,
    pub file: Option<String>,
    modified: Ms,
    /// The port that the config on disk selects, and the one that the daemon runs with.
    port: u16,
    pub running_port: u16,
    is_reloading: bool,
    /// When the last change was made that rejoin may need time for.
    pub changed_at: Ms,
    pub consul_fault_at: Option<Ms>,
    staged: Option<String>,
    /// What the agent runs with.
    pub loaded: Option<String>,
    check_fails: bool,
    reload_fails: bool,
    is_folder_broken: bool,
    kills_after_rename: bool,
    log: Log,
}

pub fn lists_of(input: &RenderInput) -> impl Iterator<Item = &ServerSet> {
    input.facts.services.values().chain([&input.facts.servers])
}

fn render<'a>(lists: impl Iterator<Item = &'a ServerSet>, value: Option<&Secret>) -> String {
    let servers = some_of(lists.flat_map(ServerSet::addresses));
    format!("{servers} {}", value.map_or("", Secret::expose))
}

impl World {
    /// Runs a seed's schedule of faults, and the recovery after it.
    pub fn run_seed(seed: u64, vice: Option<Vice>, is_traced: bool) -> Result<Log, Violation> {
        let mut rng = Rng::with_seed(seed);
        let (options, changes) = (random_options(&mut rng), random_changes(&mut rng, FAULTS_LAST));
        let mut world =
            Self { rng, options, vice, is_traced, changes, port: 80, ..Self::default() };
        world.product_rng = ProductRng::of_seed(seed);
        world.remove_after = Duration::from_secs(if world.rng.bool() { 0 } else { 2 });
        world.lists = world.rng.choice([Lists::Own, Lists::Further, Lists::Both]).unwrap();
        world.trace(&(&world.options, world.remove_after, world.lists));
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
            let is_written = self.file == Some(self.right_file());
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

    fn selector(&self) -> Selector {
        Selector { port: self.running_port.try_into().ok(), ..Selector::new("s") }
    }

    pub(super) fn right_file(&self) -> String {
        let data = self.consul.data();
        let value = data.value(VALUE_KEY).filter(|_| !self.options.values.is_empty());
        let servers = self.selector().select(&data.catalog(), &Default::default()).healthy;
        let count = if self.lists == Lists::Both { 2 } else { 1 };
        render(std::iter::repeat_n(&servers, count), value.as_ref())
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
                if matches!(change, Change::Reconfigure(_)) && self.daemon.is_some() {
                    self.log.stops_that_waited += usize::from(self.is_reloading);
                    self.turn(Wakeup::Stop)?;
                }
            } else if self.now == self.messages.due() {
                match self.messages.pop() {
                    Message::Call(id, action) if self.state.holds_up(&action, self.now) => {
                        self.messages.add(self.state.hung_until, Message::Call(id, action));
                    }
                    Message::Call(id, action) => {
                        let event = self.execute(action);
                        self.messages
                            .add(self.now + delay(&mut self.rng), Message::Reply(id, event));
                    }
                    Message::Reply(id, event) => {
                        self.trace(&event);
                        self.is_reloading &= !matches!(event, Event::Reloaded(_));
                        self.turn(Wakeup::ActionEnded(id, event))?;
                    }
                }
            } else if let Some(daemon) = &mut self.daemon {
                let wakeup =
                    daemon.step(&mut self.consul, &mut self.state, self.now, &mut self.product_rng);
                wakeup.map_or(Ok(()), |wakeup| self.deliver(wakeup))?;
            }
        }
    }

    /// The harness has one watch, so a change in the catalog is passed on to each list.
    fn deliver(&mut self, wakeup: Wakeup<Event>) -> Checked {
        let Wakeup::Catalog(place, catalog) = wakeup else { return self.turn(wakeup) };
        if self.lists != Lists::Own {
            let query = self.options.services[FURTHER].query(place);
            let watch = ServiceWatch { list: FURTHER.into(), place, query };
            self.turn(Wakeup::Service(watch, catalog.clone()))?;
        }
        match self.lists {
            Lists::Own | Lists::Both => self.turn(Wakeup::Catalog(place, catalog)),
            Lists::Further => Ok(()),
        }
    }

    fn turn(&mut self, wakeup: Wakeup<Event>) -> Checked {
        let daemon = self.daemon.as_mut().unwrap();
        let has_record = self.record.is_some();
        for (id, action) in
            daemon.turn(wakeup, &self.state, has_record, self.now, &mut self.product_rng)?
        {
            self.trace(&action);
            self.check_action(&action)?;
            self.is_reloading |= matches!(action, Action::Reload(_));
            self.messages.add(self.now + delay(&mut self.rng), Message::Call(id, action));
        }
        self.check_status()?;
        if self.daemon.as_ref().is_some_and(Daemon::has_stopped) {
            require(!self.is_reloading, Rule::NoLostReload, "stopped during a reload", self.now)?;
            self.end_rejoin();
            self.start_rejoin();
            self.changed_at = self.now;
        }
        Ok(())
    }

    fn execute(&mut self, action: Action) -> Event {
        let unless = |fails: bool, reason| if fails { Err(problem(reason)) } else { Ok(()) };
        let writable = unless(self.is_folder_broken, Reason::WriteFailed);
        match action {
            Action::Install(action) => Event::Install(match action {
                InstallAction::Render(input) => {
                    let text = render(lists_of(&input), input.secrets.get("v"));
                    InstallEvent::Rendered(Ok(Rendered::new(
                        text,
                        ListDigests::of(&input.facts),
                        input,
                    )))
                }
                InstallAction::Stage(contents) => {
                    self.staged = Some(contents.text.expose().to_owned());
                    InstallEvent::Staged(match self.staged == self.file {
                        true => Ok(Staged::NotNeeded(self.file_state().unwrap())),
                        false => writable.map(|()| Staged::Over(self.file_state())),
                    })
                }
                InstallAction::Check(_) => {
                    InstallEvent::Checked(unless(self.check_fails, Reason::CheckFailed))
                }
                InstallAction::Replace => InstallEvent::Replaced(writable.map(|()| self.rename())),
                InstallAction::ReadFile => InstallEvent::FileRead(self.file_state()),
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
            Action::SaveList { name, list } => {
                let outcome = self.state.save(&mut self.further_list, list);
                if outcome.is_ok() {
                    self.further_list_saved_at = Some(self.now);
                }
                Event::ListSaved { name, outcome }
            }
            Action::ReadValue { .. } | Action::ReadHost | Action::Probe(_) => {
                unreachable!("none is configured")
            }
        }
    }

    fn file_state(&self) -> Option<FileState> {
        let sha256 = sha256_hex(self.file.as_ref()?.as_bytes());
        Some(FileState {
            sha256,
            modified: SystemTime::UNIX_EPOCH + Duration::from_millis(self.modified),
        })
    }

    fn rename(&mut self) {
        (self.file, self.modified) = (self.staged.take(), self.now);
        if self.kills_after_rename {
            self.changes.add(self.now + self.rng.u64(..30), Change::KillRejoin);
        }
    }

    fn apply(&mut self, change: Change) {
        self.trace(&change);
        self.changed_at = self.now;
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
            Change::Consul(behaviour) => {
                self.consul.behave(behaviour);
                self.consul_fault_at = Some(self.now);
            }
            Change::Edit(text) => (self.file, self.modified) = (text.map(str::to_owned), self.now),
            Change::BrokenStateFolder(is_broken) => self.state.is_broken = is_broken,
            Change::Hang(span) => {
                self.state.hung_until = self.state.hung_until.max(self.now + span)
            }
            Change::FreezeStream => self.consul.freeze_stream(),
            Change::Reconfigure(port) => self.port = port,
            Change::CheckFails(fails) => self.check_fails = fails,
            Change::ReloadFails(fails) => self.reload_fails = fails,
            Change::BrokenFolder(is_broken) => self.is_folder_broken = is_broken,
            Change::Paused(is_paused) => self.state.is_paused = is_paused,
            Change::KillAfterRename => self.kills_after_rename = true,
            Change::KillRejoin => {
                self.log.kills_with_a_reload_owed += usize::from(self.loaded != self.file);
                self.end_rejoin();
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

    fn end_rejoin(&mut self) {
        (self.daemon, self.messages, self.is_reloading) = (None, Timeline::default(), false);
    }

    fn start_rejoin(&mut self) {
        self.kills_after_rename = false;
        if self.daemon.is_none() {
            self.running_port = self.port;
            let mut target = TargetSettings::new("t", "template", self.selector());
            target.policy.remove_after = self.remove_after;
            if self.lists != Lists::Own {
                self.options.services = [(FURTHER.into(), target.policy.clone())].into();
            }
            if self.lists == Lists::Further {
                target.policy.selector = Selector::without_service();
            }
            let written_at = self.file.as_ref().map(|_| self.modified);
            let further = Leftovers {
                saved: self.further_list.clone(),
                is_file_newer: written_at > self.further_list_saved_at,
                ..Leftovers::default()
            };
            let (options, record) = (self.options.clone(), self.record.clone());
            let real = TemplateReconciler::new(options, record, [(FURTHER.into(), further)].into());
            let reconciler = Saboteur { real, vice: self.vice };
            let leftovers = self.state.leftovers(ServerSet::default(), written_at);
            self.daemon = Some(Daemon::start(target, reconciler, leftovers, self.now));
        }
    }
}
