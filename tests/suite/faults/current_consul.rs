//! A current Consul, whose agent answers long polls from a stream and not from the servers.
//!
//! The fake follows Consul's source, and each part names the code that it stands for.

use std::net::TcpStream;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;

use super::rig::{A, B, HOSTS, assert_lacks, await_file, await_reason, joined, message, section};
use crate::lab::fake::{Fake, Request, catalog, reply};
use crate::lab::rejoin::Rejoin;
use crate::lab::{holds_for, lab, until, within};

const SHORT_WAIT: &str = "[consul]\nwait = '1s'";

#[derive(Clone)]
struct Snapshot {
    index: u64,
    body: String,
}

fn snapshot(index: u64, host: &str) -> Snapshot {
    Snapshot { index, body: catalog([host]) }
}

struct State {
    /// What the servers hold.
    servers: Snapshot,
    /// The agent's own copy, which changes only when an event arrives (`agent/submatview`).
    view: Snapshot,
    has_leader: bool,
    /// The token may not read some of the instances, and the snapshots lack those.
    is_filtered: bool,
    /// The agent cannot subscribe, as when the servers have streaming turned off.
    is_stream_broken: bool,
}

struct Agent {
    fake: Fake,
    shared: Arc<(Mutex<State>, Condvar)>,
}

impl Agent {
    /// It lists `A`, and all is well.
    fn start() -> Self {
        let state = State {
            servers: snapshot(7, A),
            view: snapshot(7, A),
            has_leader: true,
            is_filtered: false,
            is_stream_broken: false,
        };
        let shared = Arc::new((Mutex::new(state), Condvar::new()));
        let inside = shared.clone();
        // Only a request with an index goes to the stream (`agent/rpcclient/health`).
        let fake = Fake::start("127.0.0.1:8500", move |request, stream| match request.blocks() {
            // The agent cannot sort its copy, so such a query waits at the servers.
            true if request.path().contains("near=") => {
                let waits = |state: &mut State| {
                    request.path().contains(&format!("index={}&", state.servers.index))
                };
                let state = inside.1.wait_timeout_while(
                    inside.0.lock().unwrap(),
                    Duration::from_secs(1),
                    waits,
                );
                from_the_servers(&state.unwrap().0, stream)
            }
            true => from_the_view(&inside, request, stream),
            false => from_the_servers(&inside.0.lock().unwrap(), stream),
        });
        Self { fake, shared }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.0.lock().unwrap());
        self.shared.1.notify_all();
    }

    fn plain_requests(&self) -> Vec<Instant> {
        let plain = self.fake.requests().into_iter().filter(|request| !request.blocks());
        plain.map(|request| request.at).collect()
    }

    /// Asserts `condition` over several replies of each kind, however long those take.
    #[track_caller]
    fn holds_through_six_requests(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let before = self.fake.requests().len();
        until("six more requests", || {
            assert!(condition(), "it stopped being true that {what}");
            self.fake.requests().len() >= before + 6
        });
    }
}

/// The headers of every health reply (`setMeta` in `agent/http.go`).
fn headers(index: u64, has_leader: bool, backend: &str) -> String {
    format!(
        "X-Consul-Index: {index}\r\nX-Consul-KnownLeader: {has_leader}\r\n\
        X-Consul-LastContact: 0\r\nX-Consul-Query-Backend: {backend}\r\n"
    )
}

/// A plain request is a call to a server, which knows about its leader and about ACLs.
fn from_the_servers(state: &State, stream: &mut TcpStream) {
    let mut headers = headers(state.servers.index, state.has_leader, "blocking-query");
    // The header is left out, and not false, when nothing is hidden (`agent/http.go`).
    if state.is_filtered {
        headers += "X-Consul-Results-Filtered-By-ACLs: true\r\n";
    }
    reply(stream, 200, &headers, &state.servers.body);
}

fn from_the_view(shared: &(Mutex<State>, Condvar), request: &Request, stream: &mut TcpStream) {
    let number = |name| -> u64 {
        let mut parameters = request.path().split(['?', '&']);
        let value = parameters.find_map(|parameter| parameter.strip_prefix(name)).unwrap();
        value.trim_end_matches("ms").parse().unwrap()
    };
    // It waits for a higher index. At the time-out it gives what it has, even if that is older
    // than the index that was asked for (`agent/submatview`).
    let (index, wait) = (number("index="), Duration::from_millis(number("wait=")));
    let waits = |state: &mut State| state.view.index <= index && !state.is_stream_broken;
    let (state, _) = shared.1.wait_timeout_while(shared.0.lock().unwrap(), wait, waits).unwrap();
    if state.is_stream_broken {
        // A subscription's error ends the query (`agent/submatview`), and the handler passes it
        // on (`agent/health_endpoint.go`). It is no fault of the plain calls.
        return reply(stream, 500, "", "rpc error: code = Unimplemented");
    }
    // A view's result has only an index and a backend (`agent/rpcclient/health`). So it never
    // claims a leader, and never says that ACLs hid something.
    reply(stream, 200, &headers(state.view.index, false, "streaming"), &state.view.body);
}

#[test]
fn a_lost_leader_is_noticed_behind_a_quiet_stream() {
    lab(&[], |lab| {
        let agent = Agent::start();
        let rejoin = joined(lab, HOSTS, SHORT_WAIT);
        agent.change(|state| state.has_leader = false);
        await_reason(&rejoin, "t", "consul_stale");
        holds_for(3, "the stream does not clear it", || rejoin.has("consul_stale"));
        agent.change(|state| state.has_leader = true);
        rejoin.await_health(200, "t: joined");
    });
}

#[test]
fn new_servers_are_noticed_behind_a_stream_that_has_stopped() {
    lab(&[], |lab| {
        let agent = Agent::start();
        let _rejoin = joined(lab, HOSTS, &format!("remove_after = 0\n{SHORT_WAIT}"));
        agent.change(|state| state.servers = snapshot(9, B));
        await_file(lab, "out", B);
        agent.holds_through_six_requests("the new list stays", || lab.read("out").trim() == B);
    });
}

#[test]
fn a_plain_request_is_made_about_once_for_each_wait() {
    lab(&[], |lab| {
        let agent = Agent::start();
        let rejoin = joined(lab, HOSTS, SHORT_WAIT);
        until("six plain requests", || {
            assert_eq!(rejoin.target()["state"], "joined");
            agent.plain_requests().len() >= 6
        });
        let plain = agent.plain_requests();
        assert!(plain[5] - plain[1] > Duration::from_secs(2), "they are too many");
        // Counting long polls bounds the gaps however busy the machine is.
        let requests = agent.fake.requests();
        assert!(
            !requests.windows(4).any(|run| run.iter().all(Request::blocks)),
            "they are too few"
        );
    });
}

#[test]
fn a_long_polls_reply_whose_index_fell_is_discarded() {
    lab(&[], |lab| {
        let agent = Agent::start();
        agent.change(|state| state.servers = snapshot(9, B));
        // A server that returned even for a moment would linger in the file.
        let _rejoin = joined(lab, HOSTS, &format!("remove_after = '1h'\n{SHORT_WAIT}"));
        agent.holds_through_six_requests("the dead server stays out", || {
            lab.read("out").trim() == B
        });
    });
}

#[test]
fn a_stream_from_before_a_rebuild_does_not_bring_the_old_servers_back() {
    lab(&[], |lab| {
        let agent = Agent::start();
        agent.change(|state| state.servers = snapshot(3, B));
        let _rejoin = joined(lab, HOSTS, &format!("remove_after = '1h'\n{SHORT_WAIT}"));
        agent
            .holds_through_six_requests("the old server stays out", || lab.read("out").trim() == B);
        agent.change(|state| state.servers = snapshot(4, "127.0.0.9"));
        until("a later change", || lab.read("out").contains("127.0.0.9"));
    });
}

#[test]
fn doctor_fails_without_a_token_where_acls_deny_by_default() {
    lab(&[], |lab| {
        let headers = headers(1, true, "blocking-query") + "X-Consul-Default-Acl-Policy: deny\r\n";
        let _agent =
            Fake::start("127.0.0.1:8500", move |_, stream| reply(stream, 200, &headers, "[]"));
        lab.configure(&section("t", "out", HOSTS, ""));
        lab.rejoin(&["doctor"]).expect_code(1).says("no token is set, and Consul's ACLs deny");
    });
}

fn says_that_acls_hide(text: &str) -> bool {
    text.contains("ACL") && text.contains("hid")
}

#[test]
fn a_reason_says_when_acls_hide_instances() {
    lab(&[], |lab| {
        let agent = Agent::start();
        agent.change(|state| state.is_filtered = true);
        let targets = [
            ("few", "min_servers = 2", "too_few_servers"),
            ("tagged", "tags = 'other'", "no_matching_instance"),
        ];
        let sections = targets.map(|(name, key, _)| section(name, name, HOSTS, key));
        lab.configure(&(sections.concat() + SHORT_WAIT));
        let rejoin = Rejoin::start(lab);
        for (name, _, reason) in targets {
            let message = await_reason(&rejoin, name, reason);
            assert!(says_that_acls_hide(&message), "{message}");
        }
        let is_said = || says_that_acls_hide(&message(&rejoin, "few", "too_few_servers").unwrap());
        // Each change of a message costs a Raft write, and the stream's replies lack the header.
        agent.holds_through_six_requests("the message stays", is_said);
        agent.change(|state| state.is_filtered = false);
        until("the message to leave ACLs out", || !is_said());
    });
}

#[test]
fn fleet_says_when_acls_hide_hosts() {
    lab(&[], |lab| {
        let agent = Agent::start();
        let check = json!({"ServiceID": "rejoin", "Status": "passing", "Output": "nomad: joined"});
        let host = json!({"Node": {"Node": "web-1", "Address": A}, "Checks": [check]});
        agent.change(|state| state.servers.body = json!([host]).to_string());
        lab.configure("");
        let fleet = || {
            let output = lab.rejoin(&["fleet"]).says("1 joined");
            output.stdout + &output.stderr
        };
        assert_lacks(&fleet(), "ACL");
        agent.change(|state| state.is_filtered = true);
        let output = fleet();
        assert!(says_that_acls_hide(&output), "{output}");
        assert_eq!(lab.rejoin(&["fleet", "--json"]).json()["total"], 1);
    });
}

#[test]
fn long_polls_that_always_fail_are_reported_and_backed_off() {
    lab(&[], |lab| {
        let agent = Agent::start();
        agent.change(|state| state.is_stream_broken = true);
        let _rejoin = joined(lab, HOSTS, "remove_after = 0");
        let (start, span) = (Instant::now(), Duration::from_secs(10));
        until("ten seconds with under ten requests", || {
            let recent = agent.fake.requests().into_iter().filter(|it| it.at.elapsed() < span);
            start.elapsed() > span && recent.count() < 10
        });
        until("the warning", || {
            let log = lab.read("rejoin.log");
            log.lines().any(|line| line.contains("WARN") && line.contains("blocking quer"))
        });
        agent.change(|state| state.servers = snapshot(9, B));
        // The limit is under the default wait, so backing off that far would fail.
        within(30, "the change to arrive", || (lab.read("out").trim() == B).then_some(()));
    });
}
