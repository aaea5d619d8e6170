//! `rejoin history`

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::{Failure, output, targets};
use crate::daemon::Flags;
use crate::model::Timestamp;
use crate::model::history::{History, Incident};
use crate::system::files::StateFile;

#[derive(Serialize)]
struct Listing<'a> {
    incidents: Vec<Entry<'a>>,
}

#[derive(Serialize)]
struct Entry<'a> {
    target: &'a str,
    #[serde(flatten)]
    incident: Incident,
}

pub async fn run(
    flags: &Flags,
    only: Option<&str>,
    within: Option<Duration>,
    as_json: bool,
) -> Result<(), Failure> {
    let (folder, names) = targets::chosen(flags, only).await?;
    let now = Timestamp::from(SystemTime::now());
    let is_recent =
        |it: &Incident| it.ended.zip(within).is_none_or(|(end, span)| now.since(end) <= span);
    let mut incidents = Vec::new();
    for target in &names {
        let history = StateFile::<History>::new(&folder, target).read().map_err(Failure::Other)?;
        let recent = history.unwrap_or_default().incidents.into_iter().filter(is_recent);
        incidents.extend(recent.map(|incident| Entry { target, incident }));
    }
    incidents.sort_by_key(|entry| entry.incident.began);
    if as_json {
        output::json(&Listing { incidents });
    } else if incidents.is_empty() {
        output::say("no incidents");
    } else {
        incidents.iter().for_each(print);
    }
    Ok(())
}

fn print(Entry { target, incident }: &Entry) {
    output::say(format_args!("{} {target}: {incident}", incident.began));
    let causes =
        incident.reasons.iter().map(|it| (it.at, format!("{}: {}", it.reason, it.message)));
    let actions = incident.actions.iter().map(|it| (it.at, format!("rejoin {}", it.repair)));
    let mut lines = Vec::from_iter(causes.chain(actions));
    lines.sort_by_key(|(at, _)| *at);
    for (at, line) in lines {
        output::say(format_args!("  {:>+8.1}s  {line}", at.since(incident.began).as_secs_f64()));
    }
}
