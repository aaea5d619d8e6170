//! `rejoin validate`

use super::{Failure, output};
use crate::config::ConfigError;
use crate::daemon::Config;
use crate::system::http::Client;

pub async fn run(config: &Config) -> Result<(), Failure> {
    output::warnings(&config.warnings);
    for target in &config.targets {
        let mistake = |why| {
            ConfigError::new(
                &config.origin,
                format!("{}.{}: {why}", target.settings.kind, target.name()),
            )
        };
        target.agent.validate(&target.settings).map_err(mistake)?;
    }
    // These files may arrive later, and the daemon waits for them, so they are no error.
    let agents = config.targets.iter().filter_map(|target| target.agent.api());
    for api in agents.chain([&config.consul.http]) {
        output::warnings(&Client::new(api.clone()).credential_warnings().await);
    }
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
