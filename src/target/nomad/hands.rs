//! Carries out the Nomad reconciler's actions.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::api::Api;
use super::drop_in::{self, DropIn};
use super::neighbours::Neighbours;
use super::probe::{self, Until};
use super::{
    Action, Event, NomadReconciler, Options, Settings, Synced, Wanted, files, links, survey,
};
use crate::disk::{ManagedFile, StateDir, off_thread};
use crate::lock;
use crate::observe::metrics::Meters;
use crate::problem::{Problem, Reason};
use crate::schedule::{Clock, secs};
use crate::servers::{Endpoint, ServerSet, View};
use crate::target::cooldown::Cooldown;
use crate::target::probe::any_answers;
use crate::target::{Change, Context, Hands, Inspection, Link, Mode, Target};
use crate::text::some_of;

const RESTART_PATIENCE: Duration = secs(180);

pub struct NomadHands {
    settings: Settings,
    api: Api,
    state_dir: StateDir,
    drop_in: ManagedFile,
    ip_file: ManagedFile,
    restarts: Cooldown,
    meters: Meters,
    /// The last push that was logged, so that repeats are not.
    announced: Mutex<Vec<Endpoint>>,
}

impl NomadHands {
    pub fn new(settings: &Settings, context: &Context) -> Self {
        Self {
            settings: settings.clone(),
            api: Api::new(settings.api.clone()),
            state_dir: context.state_dir.clone(),
            drop_in: ManagedFile::new(settings.file.clone()),
            ip_file: ManagedFile::private(context.state_dir.file("nomad.ips"), 0o644),
            restarts: Cooldown::new(&context.state_dir, "nomad"),
            meters: context.meters.clone(),
            announced: Mutex::default(),
        }
    }

    pub fn reconciler(&self, splay: Option<Duration>, mode: Mode) -> NomadReconciler {
        let Settings { restart, restart_min_interval: interval, api, .. } = &self.settings;
        let may_restart = restart.is_some() && mode == Mode::Daemon;
        NomadReconciler::new(Options {
            splay,
            restarts: self.restarts.ration(may_restart.then_some(*interval)),
            avoid_hanging: mode != Mode::Daemon && api.token.is_some(),
        })
    }

    pub fn servers_in_drop_in(&self) -> ServerSet {
        drop_in::servers_in(&self.drop_in.text())
    }

    fn render(&self, servers: &ServerSet, neighbours: &Neighbours) -> String {
        let Settings { syntax, fallback, .. } = &self.settings;
        DropIn { syntax: *syntax, servers, ip_file: self.ip_file.path(), fallback, neighbours }
            .render()
    }

    fn sync(&self, wanted: &Wanted) -> Synced {
        let neighbours = Neighbours::of(self.drop_in.path());
        let drop_in = self.drop_in.ensure(self.render(&wanted.servers, &neighbours).as_bytes());
        self.meters.write(self.drop_in.path(), drop_in.as_ref().copied().ok());
        let ips = ip_lines(&wanted.offered);
        let ip_file = self.state_dir.create().and_then(|()| self.ip_file.ensure(ips.as_bytes()));
        Synced {
            problems: [drop_in, ip_file]
                .into_iter()
                .filter_map(Result::err)
                .map(Problem::from)
                .collect(),
            shadowed_by: neighbours.own_list_in,
        }
    }

    async fn push(&self, servers: Vec<Endpoint>) -> Result<(), Problem> {
        let outcome = self.api.push(&servers).await;
        self.meters.reload(outcome.is_ok());
        let mut announced = lock(&self.announced);
        if outcome.is_ok() && *announced != servers {
            tracing::info!(servers = some_of(&servers), "pushed servers to the stranded client");
            *announced = servers;
        }
        outcome
    }

    async fn restart(&self) -> Result<(), Problem> {
        let Some(command) = &self.settings.restart else { return Ok(()) };
        self.restarts.begin().await?;
        tracing::warn!("restarting the client with {command}");
        // A task of its own, so that a reload of our config cannot end it with Nomad stopped.
        let command = command.clone();
        let run =
            async move { command.run(RESTART_PATIENCE, Reason::ReloadFailed, str::to_owned).await };
        let Ok(outcome) = tokio::spawn(run).await else { return Ok(()) };
        self.meters.restart(outcome.is_ok());
        outcome
    }
}

fn ip_lines(servers: &ServerSet) -> String {
    files::ips(servers.addresses()).iter().map(|ip| format!("{ip}\n")).collect()
}

/// Discovery entries other than our own can hold credentials.
fn without_credentials(text: &str) -> String {
    let hide =
        |line: &str| match ["provider=", "exec="].iter().filter_map(|kind| line.find(kind)).min() {
            Some(start) if !drop_in::is_ours(line) || line.matches('=').count() > 1 => {
                format!("{}[redacted]\n", &line[..start])
            }
            _ => line.to_owned(),
        };
    text.split_inclusive('\n').map(hide).collect()
}

impl Hands<NomadReconciler> for NomadHands {
    async fn perform(self: Arc<Self>, action: Action) -> Event {
        match action {
            Action::Sync(wanted) => Event::Synced(off_thread(move || self.sync(&wanted)).await),
            Action::Pulse => {
                let (pulse, reconnected) = self.api.pulse().await;
                Event::Pulsed { pulse, reconnected }
            }
            Action::Look => Event::Looked(self.api.look().await),
            Action::ProbeKnown(servers) => {
                Event::ProbedKnown { silent: (!any_answers(&servers).await).then_some(servers) }
            }
            Action::Survey { candidates, region } => Event::Surveyed(
                probe::survey(candidates, region.as_deref(), &self.settings.api, Until::OneIsFit)
                    .await,
            ),
            Action::Push(servers) => Event::Pushed(self.push(servers).await),
            Action::Wake => Event::Woke { forwarded: self.api.wake().await },
            Action::Restart => Event::Restarted(self.restart().await),
        }
    }

    async fn inspect(
        &self,
        target: &Target,
        reconciler: &NomadReconciler,
        view: &View,
    ) -> Inspection {
        let neighbours = Neighbours::of(self.drop_in.path());
        let drop_in = self.render(&view.servers, &neighbours);
        let files = [(&self.drop_in, drop_in), (&self.ip_file, ip_lines(&view.servers))];
        let stale = files
            .into_iter()
            .filter(|(file, text)| !file.is_current(text.as_bytes()).unwrap_or(false));
        let changes = stale.map(|(file, text)| Change {
            path: file.path().to_owned(),
            before: without_credentials(&file.text()),
            after: without_credentials(&text),
        });
        let changes: Vec<Change> = changes.collect();
        let is_current = !changes.iter().any(|change| change.path == self.drop_in.path());

        let evidence = &reconciler.evidence;
        let (region, join) = evidence.info().map(|info| (info.region.as_str(), &info.join)).unzip();
        let candidates = survey::candidates(view, &mut Clock::new(Instant::now(), &mut Rng::new()));
        let (findings, static_servers) = tokio::join!(
            probe::survey(candidates, region, &self.settings.api, Until::AllHaveAnswered),
            links::static_servers(join),
        );
        let mut links = vec![
            links::ports(&findings),
            Link::file(&self.drop_in, is_current, target.observe_only),
        ];
        links.extend(links::agent(evidence));
        links.extend([
            links::drop_in(join, self.drop_in.path(), neighbours.own_list_in.as_deref()),
            static_servers,
            links::region(evidence, &findings),
            links::heartbeat(evidence),
        ]);
        Inspection { changes, links }
    }
}
