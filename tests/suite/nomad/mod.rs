/// Makes a module of tests that each run `$case` on a fleet with that security.
macro_rules! on_fleets {
    ($case:ident: $($(#[$attribute:meta])* $security:ident),+) => {
        mod $case {$(
            #[test]
            $(#[$attribute])*
            fn $security() {
                use crate::lab::fleet::{Fleet, NEEDS, Security};
                crate::lab::lab(NEEDS, |lab| super::$case(&Fleet::start(lab, Security::$security())));
            }
        )+}
    };
}

/// As `on_fleets`, for the cases that `make test` has no time for.
macro_rules! slowly_on_fleets {
    ($case:ident: $($security:ident),+) => {
        on_fleets!($case: $(#[ignore = "starts a whole fleet: make test-system"] $security),+);
    };
}

mod acls;
mod agent_config;
mod causes;
mod clusters;
mod config_folder;
mod config_reader;
mod fallback;
mod joining;
mod logs;
mod proof;
mod reasons;
mod restart;
mod restraint;
mod silent_server;
mod warnings;

use crate::lab::consul::Consul;
use crate::lab::nomad::{Nomad, Server};
use crate::lab::rejoin::Rejoin;
use crate::lab::{Lab, Process};

pub const AGENTS: &[&str] = &["consul", "nomad"];

/// A client that rejoin has joined to one server at 127.0.0.2.
pub struct Cluster<'a> {
    pub nomad: Nomad<'a>,
    pub consul: Consul,
    pub server: Server,
    pub client: Process,
    pub rejoin: Rejoin,
}

impl<'a> Cluster<'a> {
    pub fn joined(lab: &'a Lab, config: &str) -> Self {
        let nomad = Nomad::new(lab);
        let consul = Consul::start(lab);
        let server = nomad.server("127.0.0.2");
        let rejoin = Rejoin::nomad(lab, config);
        lab.await_drop_in(&["127.0.0.2"]);
        let client = nomad.client();
        rejoin.await_health(200, "nomad: joined\n");
        Self { nomad, consul, server, client, rejoin }
    }
}
