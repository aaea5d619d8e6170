//! Prepares the files that Docker reads at its start, for a repair.

use std::io::ErrorKind;
use std::path::Path;

use serde_json::{Map, Value, json};

use crate::model::{Endpoint, Problem, Reason};
use crate::system::files::{ManagedFile, read_text};

pub const DAEMON_CONFIG: &str = "/etc/docker/daemon.json";

/// Points Docker at `manager`, unless it could not start again. One manager is enough, because it
/// tells the node of the others. It may block.
pub fn prepare(
    daemon_config: &Path,
    data_folder: &Path,
    manager: &Endpoint,
) -> Result<(), Problem> {
    if read_object(daemon_config)?.get("live-restore") == Some(&Value::Bool(true)) {
        return Err(cannot_start(daemon_config, "live-restore is not allowed in a swarm"));
    }
    let [start_file, peers_file] =
        ["docker-state.json", "state.json"].map(|name| data_folder.join("swarm").join(name));
    let mut start = read_object(&start_file)?;
    if start.is_empty() {
        return Err(cannot_start(&start_file, "it is missing or empty"));
    }
    // Docker exits if the address of its first join no longer resolves. And if that join was slow,
    // Docker prefers that address to its list of managers.
    start.insert("RemoteAddr".into(), json!(manager));
    start.insert("JoinInProgress".into(), false.into());
    for (path, contents) in [(start_file, start.into()), (peers_file, json!([{"addr": manager}]))] {
        ManagedFile::private(path, 0o600).ensure(Value::to_string(&contents).as_bytes())?;
    }
    Ok(())
}

/// A file that is missing or blank has no settings.
fn read_object(path: &Path) -> Result<Map<String, Value>, Problem> {
    match read_text(path, 1 << 20) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Map::new()),
        Err(error) => Err(cannot_start(path, &error.to_string())),
        Ok(text) if text.trim().is_empty() => Ok(Map::new()),
        Ok(text) => {
            serde_json::from_str(&text).map_err(|error| cannot_start(path, &error.to_string()))
        }
    }
}

fn cannot_start(path: &Path, why: &str) -> Problem {
    let message = format!(
        "Docker might not start again, so rejoin does not restart it: {}: {why}",
        path.display()
    );
    Problem::new(Reason::ReloadFailed, message)
        .hint("Correct that file. rejoin then repairs the node.")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn docker_is_pointed_at_the_manager_unless_it_could_not_start_again() {
        let joined =
            r#"{"RemoteAddr":"gone:2377","JoinInProgress":true,"ListenAddr":"0.0.0.0:2377"}"#;
        for (config, start, refusal) in [
            ("\n", joined, None),
            (r#"{"live-restore": false}"#, joined, None),
            (r#"{"live-restore": true}"#, joined, Some("daemon.json: live-restore")),
            (r#"{"debug": true,}"#, joined, Some("daemon.json: trailing comma")),
            ("{}", "", Some("docker-state.json: it is missing or empty")),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let path = |name| folder.path().join(name);
            fs::create_dir(path("swarm")).unwrap();
            fs::write(path("daemon.json"), config).unwrap();
            fs::write(path("swarm/docker-state.json"), start).unwrap();
            let outcome =
                prepare(&path("daemon.json"), folder.path(), &"10.0.0.2:2377".parse().unwrap());
            let start_now = fs::read_to_string(path("swarm/docker-state.json")).unwrap();
            assert_eq!(path("swarm/state.json").exists(), refusal.is_none());
            match refusal {
                Some(words) => {
                    assert!(outcome.unwrap_err().message.contains(words) && start_now == start)
                }
                None => assert_eq!(
                    serde_json::from_str::<Value>(&start_now).unwrap(),
                    json!({"RemoteAddr": "10.0.0.2:2377", "JoinInProgress": false, "ListenAddr": "0.0.0.0:2377"})
                ),
            }
        }
    }
}
