//! What a template's text alone says about it.

use regex_lite::Regex;

use super::Template;
use crate::model::text::line_at;

/// Tags that only Go's templates have, such as `{{ range service "web" }}` and `{{ .Port }}`.
const GO_TAG: &str =
    r#"\{\{-?\s*(\.[A-Z]|\$\w|end\s*-?\}\}|(range|with|if) +[a-zA-Z$.]|(key|keyOrDefault|env) +")"#;
/// An `address`, then a colon and more: `{{ s.address }}:{{ s.port }}`, or the same with `~`.
const PORT_AFTER_ADDRESS: &str = r#"(\w*)\.address\s*(-?\}\}:(\{\{|\d)|[~+]\s*["']:[\d"'])"#;
const HOST: &str = r"(^|[^.\w])host\b";
/// A test of `loop.last` is not one, because its outcome is the same for any servers.
const BRANCH: &str =
    r"\b(select|reject|selectattr|rejectattr|ternary|(el)?if\s+(not\s+)?(loop\.)?)\b";

impl Template {
    pub(super) fn looks_like_go(&self) -> bool {
        Regex::new(GO_TAG).is_ok_and(|tag| tag.is_match(&self.source))
    }

    /// Whether what it prints may depend on a test of the data.
    pub(super) fn may_branch(&self) -> bool {
        Regex::new(BRANCH).map_or(true, |branch| {
            branch.find_iter(&self.source).any(|found| !found.as_str().ends_with("loop."))
        })
    }

    /// Only a parse can be sure. This saves it for most templates.
    pub fn may_use_host(&self) -> bool {
        Regex::new(HOST).map_or(true, |word| word.is_match(&self.source))
    }

    /// It stays a warning, because such a template renders.
    pub fn doubled_port(&self) -> Option<String> {
        let host_is_a_server = self.source.contains("for host in");
        let pattern = Regex::new(PORT_AFTER_ADDRESS).ok()?;
        let found = pattern
            .captures_iter(&self.source)
            .find(|found| &found[1] != "host" || host_is_a_server)?;
        let line = line_at(&self.source, found.get(0)?.start());
        Some(format!(
            "{}:{line}: a server's address already has the port, so this prints HOST:PORT:PORT; \
            write .address alone, or .host before a port",
            self.origin
        ))
    }
}
