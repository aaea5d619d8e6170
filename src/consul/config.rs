//! The `[consul]` section.

use super::ConsulSettings;
use crate::config::{
    ConfigError, Environment, Inherited, Section, Sources, Tracer, credentials, file_of, value_of,
    values,
};
use crate::model::Secret;
use crate::model::time::secs;
use crate::system::http::{ClientSettings, Location, TokenKind, TokenSource};

pub const KEYS: &[&str] = &["address", "namespace", "partition", "wait", "max_stale", "register"];

pub const TOKEN: TokenKind = TokenKind { header: "x-consul-token", variable: "CONSUL_HTTP_TOKEN" };

/// `inherited` is how an agent on this host reaches Consul.
pub fn read(
    section: &Section,
    environment: &Environment,
    inherited: Inherited,
    warnings: &mut Vec<String>,
) -> Result<(ConsulSettings, Sources), ConfigError> {
    section.allow(&[KEYS, credentials::KEYS])?;
    let (location, mut inherited) = location(section, environment, inherited, warnings)?;
    let verify = environment.flag("CONSUL_HTTP_SSL_VERIFY", true, warnings);
    inherited.skip_verify &= verify.is_none();
    let tls = inherited.complete(credentials::tls(
        section,
        environment,
        "CONSUL",
        verify == Some(false),
    )?);
    credentials::warn_of_weak_tls(section, &location, &tls, warnings);
    let token_file = Some("CONSUL_HTTP_TOKEN_FILE");
    let agents_token = || TOKEN.parse(inherited.token.as_ref()?.value.expose()).ok();
    let token = credentials::token(section, environment, token_file, TOKEN, "consul-token")?
        .or_else(|| Some((TOKEN, TokenSource::Fixed(agents_token()?))));
    let agents_auth = inherited.basic_auth.as_ref().map(Secret::expose);
    let basic_auth = environment.get("CONSUL_HTTP_AUTH").or(agents_auth).map(|pair| {
        Secret::new(if pair.contains(':') { pair.to_owned() } else { format!("{pair}:") })
    });
    let name = |key, variable| {
        Ok(section.get(key, values::name)?.or_else(|| environment.get(variable).map(str::to_owned)))
    };
    let settings = ConsulSettings {
        http: ClientSettings { location, tls, token, basic_auth, local_only: false },
        namespace: name("namespace", "CONSUL_NAMESPACE")?.or(value_of(&inherited.namespace)),
        partition: name("partition", "CONSUL_PARTITION")?,
        // With Consul's own jitter, 55 s stays under the 60 s at which many proxies cut in.
        wait: section.get("wait", values::span_within(secs(1)..=secs(600)))?.unwrap_or(secs(55)),
        max_stale: (section.get("max_stale", values::span_within(secs(1)..=secs(86_400)))?)
            .unwrap_or(secs(10)),
    };
    let mut tracer = Tracer::new(section, environment);
    let location = &settings.http.location;
    tracer.note("address", location, &["CONSUL_HTTP_ADDR"], file_of(&inherited.location));
    tracer.credentials(&settings.http, "CONSUL", &inherited);
    if let Some(namespace) = &settings.namespace {
        tracer.note("namespace", namespace, &["CONSUL_NAMESPACE"], file_of(&inherited.namespace));
    }
    Ok((settings, tracer.sources))
}

/// Also returns what of `inherited` applies there. An agent's token goes to no other address than
/// the agent itself sends it to.
fn location(
    section: &Section,
    environment: &Environment,
    mut inherited: Inherited,
    warnings: &mut Vec<String>,
) -> Result<(Location, Inherited), ConfigError> {
    let mut own = own_location(section, environment, warnings)?;
    let agents = value_of(&inherited.location).or(Location::parse("127.0.0.1", 8500, false).ok());
    let Some(agents) = agents else { return Ok((own, inherited)) };
    // Settings of our own that ask for TLS are never weakened.
    inherited.skip_verify &= !own.uses_tls();
    let written = section.get("address", values::text)?;
    match written.as_deref().or(environment.get("CONSUL_HTTP_ADDR")) {
        None if agents.uses_tls() || !own.uses_tls() => own = agents.clone(),
        Some(text) if Location::parse(text, 8500, true).as_ref() == Ok(&agents) => {
            own = agents.clone();
        }
        _ => {}
    }
    Ok(if own == agents { (own, inherited) } else { (own, Inherited::default()) })
}

fn own_location(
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
