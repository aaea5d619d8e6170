//! Files of the kind that people have for consul-template, on the real proxies.

use std::process::Command;

use serde_json::json;

use super::{configure, list};
use crate::lab::consul::Consul;
use crate::lab::fake::{Fake, reply};
use crate::lab::http::get;
use crate::lab::rejoin::Rejoin;
use crate::lab::{lab, until};

const HAPROXY: &str = "defaults
    mode http
    timeout connect 5s
    timeout client 30s
    timeout server 30s
frontend in
    bind 127.0.0.1:8000
    use_backend api if { path_beg /api }
    default_backend web
{%- for name, servers in services | items %}
backend {{ name }}
    balance roundrobin
  {%- for s in servers %}
    server {{ s.node }}_{{ s.id }} {{ s.address }} weight {{ s.weight }}
  {%- endfor %}
{%- endfor %}
";

#[test]
#[ignore = "needs HAProxy: make test-system"]
fn haproxy_takes_two_backends_with_weights_and_two_instances_on_one_node() {
    lab(&["root", "consul", "haproxy"], |lab| {
        let consul = Consul::start(lab);
        for (service, id, port, weight) in
            [("web", "w1", 81, 3), ("web", "w2", 82, 1), ("api", "a", 83, 1)]
        {
            let entry = json!({"Service": service, "ID": id, "Address": "127.0.1.1", "Port": port,
                "Weights": {"Passing": weight, "Warning": 1}});
            consul.register("node", entry, "passing");
            Fake::start(&format!("127.0.1.1:{port}"), move |_, stream| reply(stream, 200, "", id));
        }
        let more = "services = { web = {}, api = {} }\ncheck = ['haproxy', '-c', '-f', '{file}']";
        configure(lab, HAPROXY, more);
        lab.rejoin(&["validate"]).expect_code(0);
        lab.rejoin(&["once"]).expect_code(0).says("t: joined");

        let _haproxy =
            lab.spawn("haproxy", Command::new("haproxy").args(["-n", "100", "-f", "out"]));
        until("the second backend", || get("127.0.0.1:8000/api").body == "a");
        let answers: Vec<String> = (0..40).map(|_| get("127.0.0.1:8000/").body).collect();
        let share = |id| answers.iter().filter(|answer| *answer == id).count();
        assert_eq!([share("w1"), share("w2")], [30, 10]);
    });
}

const NGINX: &str = r#"user root;
pid nginx.pid;
events {}
http {
    access_log off;
    {%- for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"] %}
    {{ kind }}_temp_path {{ kind }};
    {%- endfor %}
    upstream web {
        server {{ servers | map(attribute="address") | join(";\n        server ") }};
    }
    server {
        listen 127.0.0.1:8000;
        location / { proxy_pass http://web; }
        {%- if values.notice %}
        location = /notice { return 200 {{ values.notice | json }}; }
        {%- endif %}
    }
}
"#;

#[test]
#[ignore = "needs nginx: make test-system"]
fn nginx_takes_a_file_with_an_optional_value() {
    lab(&["root", "consul", "nginx"], |lab| {
        let consul = Consul::start(lab);
        for number in [1, 2] {
            list(&consul, "web", number, "passing", json!({}));
            Fake::start(&format!("127.0.1.{number}:80"), |_, stream| reply(stream, 200, "", "web"));
        }
        let more = "service = 'web'
            values.notice = { kv = 'notice', default = '', secret = false }
            check = ['nginx', '-t', '-p', '.', '-e', 'stderr', '-c', '{file}']
            reload = { signal = 'HUP', pid_file = 'nginx.pid' }
            reload_min_interval = '200ms'";
        configure(lab, NGINX, more);
        lab.rejoin(&["validate"]).expect_code(0);
        let _rejoin = Rejoin::start(lab);
        until("the file", || lab.exists("out"));
        let mut nginx = Command::new("nginx");
        nginx.args(["-p", ".", "-e", "stderr", "-g", "daemon off;", "-c", &lab.path("out")]);
        let _nginx = lab.spawn("nginx", &mut nginx);
        let shows = |text: &str| until(text, || get("127.0.0.1:8000/notice").body == text);
        shows("web");
        let notice = "closed; } location / { return 403";
        consul.call("PUT", "kv/notice", notice).ok();
        shows(notice);
        consul.call("DELETE", "kv/notice", "").ok();
        shows("web");
    });
}
