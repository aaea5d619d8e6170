//! A scripted HTTP server, for what the real programs cannot be made to do.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use super::consul::nomad_service;

#[derive(Clone)]
pub struct Request {
    pub at: Instant,
    /// The request line and the headers.
    pub head: String,
}

impl Request {
    pub fn path(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn blocks(&self) -> bool {
        self.path().contains("index=")
    }
}

type Script = Arc<dyn Fn(&Request, &mut TcpStream) + Send + Sync>;

/// The connection closes when the script returns.
#[derive(Clone)]
pub struct Fake {
    script: Arc<Mutex<Script>>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Fake {
    pub fn start(
        address: &str,
        script: impl Fn(&Request, &mut TcpStream) + Send + Sync + 'static,
    ) -> Self {
        let fake =
            Self { script: Arc::new(Mutex::new(Arc::new(script))), requests: Arc::default() };
        let (listener, shared) = (TcpListener::bind(address).unwrap(), fake.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let fake = shared.clone();
                thread::spawn(move || fake.serve(stream));
            }
        });
        fake
    }

    fn serve(&self, mut stream: TcpStream) {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        if !head.is_empty() {
            let request = Request { at: Instant::now(), head: head.join("\n") };
            self.requests.lock().unwrap().push(request.clone());
            let script = self.script.lock().unwrap().clone();
            script(&request, &mut stream);
        }
    }

    pub fn play(&self, script: impl Fn(&Request, &mut TcpStream) + Send + Sync + 'static) {
        *self.script.lock().unwrap() = Arc::new(script);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

/// `headers` is empty, or lines that each end in CRLF.
pub fn reply(stream: &mut TcpStream, code: u16, headers: &str, body: impl AsRef<[u8]>) {
    let length = body.as_ref().len();
    let head = format!(
        "HTTP/1.1 {code} X\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n"
    );
    let _ = stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(body.as_ref()));
}

/// Consul's health reply for Nomad servers at these addresses.
pub fn catalog(addresses: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let entry = |address: &str| json!({"Node": {"Node": address}, "Service": nomad_service(address), "Checks": []});
    json!(addresses.into_iter().map(|address| entry(address.as_ref())).collect::<Vec<_>>())
        .to_string()
}

/// A Consul that behaves, and always gives this reply.
pub fn steady(body: String) -> impl Fn(&Request, &mut TcpStream) + Send + Sync {
    move |request, stream| {
        if request.blocks() {
            thread::sleep(Duration::from_millis(500));
        }
        reply(stream, 200, "X-Consul-Index: 7\r\n", &body);
    }
}
