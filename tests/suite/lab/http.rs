//! A plain HTTP client that shares no code with the one under test.

use std::time::Duration;

use serde_json::Value;

/// Code 0 means that nothing answered.
#[derive(Debug, Default, PartialEq)]
pub struct Answer {
    pub code: u16,
    pub body: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, 200, "{}", self.body);
        self
    }
}

pub fn get(url: &str) -> Answer {
    request("GET", url, None, "")
}

/// `url` has no scheme.
pub fn request(method: &str, url: &str, header: Option<(&str, &str)>, body: &str) -> Answer {
    let config = ureq::config::Config::builder().http_status_as_error(false).proxy(None);
    let agent = config.timeout_global(Some(Duration::from_secs(15))).build().new_agent();
    let mut request = ureq::http::Request::builder().method(method).uri(format!("http://{url}"));
    if let Some((name, value)) = header {
        request = request.header(name, value);
    }
    let Ok(mut response) = agent.run(request.body(body).unwrap()) else { return Answer::default() };
    let body =
        response.body_mut().with_config().limit(u64::MAX).read_to_string().unwrap_or_default();
    Answer { code: response.status().as_u16(), body }
}
