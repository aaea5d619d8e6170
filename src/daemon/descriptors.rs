//! Makes sure that the targets cannot run out of file descriptors.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A target can hold a timer, a lock, a staged file, and the pipes of two commands. The rest of
/// this is its share of the connections.
const PER_TARGET: u64 = 8;
/// For the HTTP port, Consul and the file work, when a few targets use all that they may.
const SHARED: u64 = 512;

/// Raises the soft limit only as far as needed, because commands inherit it, and some programs
/// cannot cope with more than the usual 1,024.
pub fn reserve_for(targets: usize) -> Result<(), String> {
    let needed = PER_TARGET * targets as u64;
    let limit = getrlimit(Resource::Nofile);
    let [soft, hard] = [limit.current, limit.maximum].map(|it| it.unwrap_or(u64::MAX));
    if hard < needed {
        return Err(format!(
            "{targets} targets need {needed} file descriptors, but the limit is {hard}; raise it \
             with LimitNOFILE= in the unit, or with ulimit -n"
        ));
    }
    let wanted = hard.min(needed + SHARED);
    if soft < wanted {
        setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit })
            .map_err(|error| format!("cannot raise the limit on file descriptors: {error}"))?;
    }
    Ok(())
}
