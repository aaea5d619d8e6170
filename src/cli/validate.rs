//! `rejoin validate`

use super::{Failure, output};
use crate::config::{Config, ConfigError};
use crate::target::Kind;
use crate::target::template::Settings;
use crate::transport::Client;

pub fn run(config: &Config) -> Result<(), Failure> {
    output::warnings(&config.warnings);
    // These files may arrive later, and the daemon waits for them, so they are no error.
    let agents = config.targets.iter().filter_map(|target| match &target.kind {
        Kind::Nomad(nomad) => Some(&nomad.api),
        _ => None,
    });
    for settings in agents.chain([&config.consul.transport]) {
        let client = Client::new(settings.clone());
        let tls = settings.location.uses_tls().then(|| client.tls.current().err()).flatten();
        let token = client.token().err().map(|error| error.to_string());
        output::warnings(&token.into_iter().chain(tls).collect::<Vec<_>>());
    }
    for target in &config.targets {
        if let Kind::Template(Settings { template, values, file, .. }) = &target.kind {
            let rehearsal = template.rehearse(&target.policy.selector, values.keys(), &file.path);
            rehearsal.map_err(|why| {
                ConfigError::new(&config.origin, format!("template.{}: {why}", target.name))
            })?;
        }
    }
    output::say(format_args!("{} is valid.", config.origin));
    output::say(format_args!("consul: {}", config.consul.transport.location));
    for target in &config.targets {
        let selector = &target.policy.selector;
        let file = target.kind.file().map(|file| format!(", writes {}", file.path.display()));
        let (service, tags, file) = (&selector.service, &selector.tags, file.unwrap_or_default());
        output::say(format_args!("{}: watches {service:?} with tags {tags:?}{file}", target.name));
    }
    Ok(())
}
