//! Finds each kind's sections, and checks the targets against each other.

use std::collections::{HashMap, HashSet};

use crate::agents::{ConfigContext, KINDS, Kind, Sections, Target};
use crate::config::{ConfigError, Section};
use crate::engine;
use crate::engine::TargetSettings;
use crate::system::files::Destination;

/// No `[KIND.NAME]` may take these. A later kind cannot be added, since that would refuse a config
/// that once worked.
const RESERVED_NAMES: [&str; 2] = ["nomad", "swarm"];

pub fn read_all(context: &mut ConfigContext) -> Result<Vec<Target>, ConfigError> {
    let mut targets = Vec::new();
    let (mut names, mut writers) = (HashSet::new(), HashMap::new());
    for kind in KINDS {
        for (name, section) in sections_of(kind, context.root)? {
            let target = read_one(kind, name, &section, context)?;
            let is_new_name = names.insert(name);
            if !is_new_name {
                return Err(context.root.error(kind.name, format!("two targets are named {name}")));
            }
            let file = target.agent.file().map(Destination::real_path);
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

/// Each with the name of its target.
fn sections_of<'a>(
    kind: &Kind,
    root: &Section<'a>,
) -> Result<Vec<(&'a str, Section<'a>)>, ConfigError> {
    let all = root.section(kind.name)?;
    let named = |name: &'a str| {
        if !is_plain_name(name) || RESERVED_NAMES.contains(&name) {
            return Err(
                all.error(name, "a name has letters, digits, - and _, and is not nomad or swarm")
            );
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

/// A target's name goes into file names, URLs and metric labels.
fn is_plain_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn read_one(
    kind: &Kind,
    name: &str,
    section: &Section,
    context: &mut ConfigContext,
) -> Result<Target, ConfigError> {
    section.allow(&[&kind.keys.concat(), engine::config::KEYS])?;
    let (agent, selector) = (kind.read)(section, context)?;
    let settings = engine::config::read(section, TargetSettings::new(name, kind.name, selector))?;
    Ok(Target { settings, agent })
}
