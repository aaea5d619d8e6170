//! `rejoin validate`

use super::{Failure, output};
use crate::config::ConfigError;
use crate::daemon::Config;
use crate::system::http::Client;

pub fn run(config: &Config) -> Result<(), Failure> {
    output::warnings(&config.warnings);
    for target in &config.targets {
        let mistake = |why| {
            ConfigError::new(
                &config.origin,
                format!("{}.{}: {why}", target.settings.kind, target.name()),
            )
        };
        output::warnings(&target.agent.validate(&target.settings).map_err(mistake)?);
    }
    output::warnings(&Client::new(config.consul.http.clone()).credential_warnings());
    output::say(format_args!("{} is valid.", config.origin));
    output::say(format_args!("consul: {}", config.consul.http.location));
    for target in &config.targets {
        let selector = &target.settings.policy.selector;
        let file = target.agent.file().map(|file| format!(", writes {}", file.path.display()));
        let (service, tags, file) = (&selector.service, &selector.tags, file.unwrap_or_default());
        output::say(format_args!(
            "{}: watches {service:?} with tags {tags:?}{file}",
            target.name()
        ));
    }
    Ok(())
}
