//! `rejoin deregister`

use super::{Failure, output};
use crate::consul::own_service::Owner;
use crate::daemon::{Config, own_service};
use crate::model::Problem;

pub async fn run(config: &Config) -> Result<(), Failure> {
    let service = own_service(config);
    let failed =
        |why: Problem| Failure::Other(format!("cannot deregister the service rejoin: {why}"));
    match service.read().await.map_err(failed)?.owner {
        Owner::Nobody => output::say("the service rejoin is not registered"),
        Owner::Operator => output::say("you registered the service rejoin yourself, so it stays"),
        Owner::Rejoin => {
            service.deregister().await.map_err(failed)?;
            output::say("deregistered the service rejoin");
        }
    }
    Ok(())
}
