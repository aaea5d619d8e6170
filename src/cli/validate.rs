//! `rejoin validate`

use super::{Failure, output};
use crate::config::ConfigError;
use crate::daemon::Config;
use crate::model::text::some_of;
use crate::system::http::Client;

pub async fn run(config: &Config) -> Result<(), Failure> {
    output::warnings(&config.warnings);
    for target in &config.targets {
        let about = |why| format!("{}.{}: {why}", target.settings.kind, target.name());
        let warning = target.agent.validate(&target.settings);
        let warning = warning.map_err(|why| ConfigError::new(&config.origin, about(why)))?;
        output::warnings(warning.map(about).as_slice());
    }
    // These files may arrive later, and the daemon waits for them, so they are no error.
    let mut consuls: Vec<_> = config.targets.iter().map(|target| &target.consul.http).collect();
    consuls.dedup();
    let agents = config.targets.iter().filter_map(|target| target.agent.api());
    let mut warnings = Vec::new();
    for api in agents.chain(consuls.iter().copied()) {
        warnings.extend(Client::new(api.clone()).credential_warnings().await);
    }
    warnings.dedup();
    output::warnings(&warnings);
    output::say(format_args!("{} is valid.", config.origin));
    consuls.dedup_by_key(|api| &api.location);
    output::say(format_args!("consul: {}", some_of(consuls.iter().map(|api| &api.location))));
    for target in &config.targets {
        let own = Some(&target.settings.policy.selector).filter(|it| it.has_service());
        let services = own.into_iter().chain(target.agent.further_services());
        let mut parts: Vec<String> = services
            .map(|it| format!("watches {:?} with tags {:?}", it.service, it.tags))
            .collect();
        parts.extend(target.agent.file().map(|file| format!("writes {}", file.path.display())));
        output::say(format_args!("{}: {}", target.name(), parts.join(", ")));
    }
    Ok(())
}
