//! The service definition, in a real Consul.

use super::{await_check, consul_with_definition, locked_consul};
use crate::lab::http::request;
use crate::lab::lab;
use crate::lab::nomad::Nomad;
use crate::lab::rejoin::Rejoin;
use crate::nomad::AGENTS;

#[test]
fn the_check_follows_a_client_through_passing_warning_and_critical() {
    lab(AGENTS, |lab| {
        let nomad = Nomad::new(lab);
        let consul = consul_with_definition(lab, "");
        let listing = || consul.call("GET", "health/service/rejoin", "").json();
        let mut server = nomad.server("127.0.0.2");
        let _rejoin = Rejoin::nomad(lab, "");
        lab.await_drop_in(&["127.0.0.2"]);
        let _client = nomad.client();
        await_check(listing, "passing", "nomad: joined");
        assert_eq!(listing()[0]["Service"]["Port"], 4649);

        lab.rejoin(&["pause"]).expect_code(0);
        await_check(listing, "warning", "nomad: degraded paused: ");
        lab.rejoin(&["resume"]).expect_code(0);
        await_check(listing, "passing", "nomad: joined");
        server.process.kill();
        await_check(listing, "critical", "nomad: not_joined ");
    });
}

#[test]
fn the_shipped_policies_suffice_to_register_and_to_list() {
    lab(&["consul"], |lab| {
        let _rejoin = Rejoin::nomad(lab, "");
        let (consul, fleet) = locked_consul(lab);
        let list = |service: &str| {
            let url = format!("127.0.0.1:8500/v1/health/service/{service}");
            request("GET", &url, Some(("X-Consul-Token", &fleet.secret)), "").ok().json()
        };
        await_check(|| list("rejoin"), "critical", "nomad: not_joined ");

        consul.list_server("127.0.0.2", "passing");
        assert_eq!(list("nomad"), serde_json::json!([]));
    });
}
