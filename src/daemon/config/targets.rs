//! Finds each kind's sections, and checks the targets against each other.

use std::collections::{HashMap, HashSet};

use crate::agents::{ConfigContext, KINDS, Kind, Sections, Target, consul_agent};
use crate::config::{ConfigError, Origin, Section};
use crate::consul::{ConsulSettings, Priority};
use crate::engine;
use crate::engine::TargetSettings;
use crate::engine::config::{OTHER_KEYS, SELECTION_KEYS};
use crate::model::text::{is_plain_name, some_of};
use crate::system::files::real_path;

const MAX_TARGETS: usize = 1000;
/// No `[KIND.NAME]` may take these. A later kind cannot be added, since that would refuse a config
/// that once worked.
const RESERVED_NAMES: [&str; 2] = ["nomad", "swarm"];

pub fn read_all(context: &mut ConfigContext, origin: &Origin) -> Result<Vec<Target>, ConfigError> {
    let mut targets = Vec::new();
    let (mut names, mut writers) = (HashSet::new(), HashMap::new());
    let idle = context.consul_agent.is_absent.then_some(consul_agent::KIND.name);
    for kind in KINDS.iter().filter(|kind| Some(kind.name) != idle) {
        for (name, section) in sections_of(kind, context.root)? {
            if targets.len() == MAX_TARGETS {
                return Err(context
                    .root
                    .error(kind.name, format!("a config may have at most {MAX_TARGETS} targets")));
            }
            let target = read_one(kind, name, &section, context)?;
            let is_new_name = names.insert(name);
            if !is_new_name {
                return Err(context.root.error(kind.name, format!("two targets are named {name}")));
            }
            let file = target.agent.file().map(|file| real_path(&file.path));
            let config = match origin {
                Origin::File(path) => Some(path.as_path()),
                Origin::Defaults => None,
            };
            let mut inputs = target.agent.input_files().into_iter().chain(config);
            if let Some(input) = inputs.find(|input| Some(real_path(input)) == file) {
                return Err(section.error(
                    "file",
                    format!(
                        "rejoin would overwrite {}, which is one of its own input files",
                        input.display()
                    ),
                ));
            }
            let other_writer = file.and_then(|file| writers.insert(file, name));
            if let Some(other) = other_writer {
                return Err(
                    section.error("file", format!("the target {other} writes this file too"))
                );
            }
            targets.push(target);
        }
    }
    Ok(targets)
}

/// A warning for the targets that look for Consul elsewhere than Nomad does.
pub fn not_inherited(targets: &[Target], nomads: &ConsulSettings) -> Option<String> {
    let differs = |target: &&Target| {
        let (own, nomads) = (&target.consul.http, &nomads.http);
        (&own.location, &own.tls, &own.basic_auth)
            != (&nomads.location, &nomads.tls, &nomads.basic_auth)
    };
    let others = some_of(
        targets.iter().filter(|it| it.agent.consul().is_none()).filter(differs).map(Target::name),
    );
    (!others.is_empty()).then(|| {
        format!(
            "Swarm and templates do not reach Consul with the address and certificates in Nomad's \
             config; to use them for {others}, put them in [consul]"
        )
    })
}

/// Runs the checks that need another process.
pub fn verify_all(root: &Section) -> Result<(), ConfigError> {
    KINDS.iter().try_for_each(|kind| {
        let sections = sections_of(kind, root)?.into_iter().map(|(_, section)| section);
        (kind.verify)(&sections.collect::<Vec<_>>())
    })
}

/// Each with the name of its target.
fn sections_of<'a>(
    kind: &Kind,
    root: &Section<'a>,
) -> Result<Vec<(&'a str, Section<'a>)>, ConfigError> {
    let all = root.section(kind.name)?;
    let named = |name: &'a str| {
        if !is_plain_name(name) || RESERVED_NAMES.contains(&name) {
            return Err(all.error(
                name,
                "a name may contain only letters, digits, - and _, and cannot be nomad or swarm",
            ));
        }
        let unnamed = format!("a {0} needs a name, as in [{0}.proxy]", kind.name);
        Ok((name, all.section(name).map_err(|_| all.error(name, unnamed))?))
    };
    match kind.sections {
        _ if !root.has(kind.name) => Ok(Vec::new()),
        Sections::One => Ok(vec![(kind.name, all)]),
        Sections::Named => all.keys().map(named).collect(),
    }
}

fn read_one(
    kind: &Kind,
    name: &str,
    section: &Section,
    context: &mut ConfigContext,
) -> Result<Target, ConfigError> {
    section.allow(&[&kind.keys.concat(), SELECTION_KEYS, OTHER_KEYS])?;
    let (agent, selector) = (kind.read)(section, context)?;
    let settings = engine::config::read(section, TargetSettings::new(name, kind.name, selector))?;
    let consul = agent.consul().unwrap_or(context.consul).clone();
    let priority = match kind.sections {
        Sections::One => Priority::High,
        Sections::Named => Priority::Low,
    };
    Ok(Target { settings, agent, consul, priority })
}
