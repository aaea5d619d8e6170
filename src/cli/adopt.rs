//! `rejoin adopt`
//!
//! It reads the offer from the daemon's status, but gives its word through the state folder. So it
//! needs that folder's rights, and no HTTP request can move a host.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Failure, output, status};
use crate::daemon::{Config, Flags};
use crate::model::text::some_of;
use crate::model::time::{millis, secs};
use crate::model::{Adoption, Offer, TargetStatus};
use crate::system::files::StateFile;

/// The daemon looks at the state folder at least every 4 s.
const MAX_WAIT: Duration = secs(15);
const POLL: Duration = millis(100);

pub async fn run(flags: &Flags, name: &str) -> Result<(), Failure> {
    let offer = only_offer(&ask(flags, name).await?).map_err(Failure::Other)?;
    let folder = Config::load_state_dir(flags).await?;
    let file = StateFile::new(&folder, name);
    file.save(&Adoption { offer: offer.id.clone() }).map_err(|it| Failure::Other(it.message))?;
    let accepted = async {
        while file.exists() || ask(flags, name).await?.offers.iter().any(|it| it.id == offer.id) {
            sleep(POLL).await;
        }
        Ok::<(), Failure>(())
    };
    let outcome = timeout(MAX_WAIT, accepted).await;
    // A word that is left lying could move the host long after the operator meant it to.
    file.remove();
    outcome.map_err(|_| {
        let folder = folder.path().display();
        Failure::Other(format!(
            "the daemon did not adopt the cluster; check that its state folder is {folder}, and see `rejoin status`"
        ))
    })??;
    output::say(format_args!("{name}: adopted the cluster of {}", some_of(&offer.servers)));
    Ok(())
}

async fn ask(flags: &Flags, name: &str) -> Result<TargetStatus<String, String>, Failure> {
    let (status, _) =
        status::ask(Config::load_listen(flags).await?).await.map_err(Failure::Other)?;
    let names = some_of(status.targets.iter().map(|target| &target.name));
    let target = status.targets.into_iter().find(|target| target.name == name);
    target.ok_or_else(|| {
        Failure::Usage(format!("there is no target {name:?}; the daemon has {names}"))
    })
}

fn only_offer(target: &TargetStatus<String, String>) -> Result<Offer, String> {
    let name = &target.name;
    match &target.offers[..] {
        _ if target.observe_only => Err(format!("{name} has observe_only, and so adopts nothing")),
        [] => Err(format!("there is no other cluster to adopt; {target}")),
        [offer] => Ok(offer.clone()),
        several => {
            let clusters = several.iter().map(|offer| format!("[{}]", some_of(&offer.servers)));
            Err(format!(
                "{name} found several clusters: {}; stop or deregister all but one",
                some_of(clusters)
            ))
        }
    }
}
