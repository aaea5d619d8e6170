//! The `[consul]` section.

use super::ConsulSettings;
use crate::config::{ConfigError, Environment, Section, credentials, values};
use crate::model::Secret;
use crate::model::time::secs;
use crate::system::http::{ClientSettings, Location, TokenKind};

pub const KEYS: &[&str] = &["address", "namespace", "partition", "wait", "max_stale"];

const TOKEN: TokenKind = TokenKind { header: "x-consul-token", variable: "CONSUL_HTTP_TOKEN" };

pub fn read(
    section: &Section,
    environment: &Environment,
    warnings: &mut Vec<String>,
) -> Result<ConsulSettings, ConfigError> {
    section.allow(&[KEYS, credentials::KEYS])?;
    let location = location(section, environment, warnings)?;
    let skip_verify = environment.flag("CONSUL_HTTP_SSL_VERIFY", true, warnings) == Some(false);
    let tls = credentials::tls(section, environment, "CONSUL", skip_verify)?;
    credentials::warn_of_weak_tls(section, &location, &tls, warnings);
    let token_file = Some("CONSUL_HTTP_TOKEN_FILE");
    let token = credentials::token(section, environment, token_file, TOKEN, "consul-token")?;
    let basic_auth = environment.get("CONSUL_HTTP_AUTH").map(|pair| {
        Secret::new(if pair.contains(':') { pair.to_owned() } else { format!("{pair}:") })
    });
    let name = |key, variable| {
        Ok(section.get(key, values::name)?.or_else(|| environment.get(variable).map(str::to_owned)))
    };
    Ok(ConsulSettings {
        http: ClientSettings { location, tls, token, basic_auth, local_only: false },
        namespace: name("namespace", "CONSUL_NAMESPACE")?,
        partition: name("partition", "CONSUL_PARTITION")?,
        // With Consul's own jitter, 55 s stays under the 60 s at which many proxies cut in.
        wait: section.get("wait", values::span_within(secs(1)..=secs(600)))?.unwrap_or(secs(55)),
        max_stale: (section.get("max_stale", values::span_within(secs(1)..=secs(86_400)))?)
            .unwrap_or(secs(10)),
    })
}

fn location(
    section: &Section,
    environment: &Environment,
    warnings: &mut Vec<String>,
) -> Result<Location, ConfigError> {
    let ssl = environment.flag("CONSUL_HTTP_SSL", true, warnings) == Some(true);
    let parse =
        |text: &str| Location::parse(text, 8500, ssl || credentials::file_mentions_tls(section));
    if let Some(location) = section.get("address", |value| parse(&values::text(value)?))? {
        return Ok(location);
    }
    let mut location = parse(environment.get("CONSUL_HTTP_ADDR").unwrap_or("127.0.0.1"))
        .map_err(|why| ConfigError::new("CONSUL_HTTP_ADDR", why))?;
    // As in Consul's CLI, http:// in one variable does not undo the other.
    if let Location::Tcp { tls, .. } = &mut location {
        *tls |= ssl;
    }
    Ok(location)
}
