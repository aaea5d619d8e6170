//! `rejoin wait`

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Failure, output, status};
use crate::daemon::{Config, Flags};
use crate::model::time::millis;

const PERIOD: Duration = millis(100);

pub async fn run(flags: &Flags, limit: Duration) -> Result<(), Failure> {
    let listen = Config::load_listen(flags).await?;
    let mut awaited = format!("no daemon has answered on {listen}");
    let mut hint = None;
    let watching = async {
        loop {
            let (news, next) = match status::ask(listen).await {
                Err(why) => (why, Some("Start it: systemctl start rejoin".to_owned())),
                Ok((status, _)) if status.worst().is_ready() => return status,
                Ok((status, _)) => {
                    let out = || status.targets.iter().filter(|target| !target.state.is_ready());
                    let first = out().find_map(|target| target.problems.first());
                    let lines: Vec<String> = out().map(ToString::to_string).collect();
                    (lines.join("; "), first.map(|problem| problem.hint.clone()))
                }
            };
            if news != awaited {
                output::complain(format_args!("waiting: {news}"));
            }
            (awaited, hint) = (news, next);
            sleep(PERIOD).await;
        }
    };
    // Even a time-out of zero gets one answer.
    let Ok(status) = timeout(limit.max(PERIOD), watching).await else {
        let next = hint.map(|hint| format!(" (next: {hint})")).unwrap_or_default();
        let limit = humantime::format_duration(limit);
        return Err(Failure::Other(format!("not ready after {limit}: {awaited}{next}")));
    };
    status.targets.iter().for_each(output::say);
    Ok(())
}
