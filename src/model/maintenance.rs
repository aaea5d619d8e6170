//! Planned work, during which a host may be out without a page.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Timestamp;
use super::text::one_line;

const MAX_REASON_CHARS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MaintenanceKind {
    /// Only this one is about a single target. The others are about the whole host.
    Paused,
    ConsulMaintenance,
    Drained,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Maintenance {
    pub kind: MaintenanceKind,
    /// The operator's own words, if any.
    pub reason: String,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl MaintenanceKind {
    pub const ALL: [Self; 3] = [Self::Paused, Self::ConsulMaintenance, Self::Drained];

    pub fn name(self) -> &'static str {
        match self {
            Self::Paused => "paused",
            Self::ConsulMaintenance => "consul_maintenance",
            Self::Drained => "drained",
        }
    }

    pub fn because(self, reason: &str) -> Maintenance {
        let reason = one_line(reason, MAX_REASON_CHARS);
        Maintenance { kind: self, reason, since: None, until: None }
    }
}

impl fmt::Display for Maintenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.name())?;
        self.until.iter().try_for_each(|end| write!(f, " until {end}"))?;
        if self.reason.is_empty() { Ok(()) } else { write!(f, ": {}", self.reason) }
    }
}

impl Maintenance {
    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let (head, reason) = text.split_once(": ").unwrap_or((text, ""));
        let (kind, until) = head.split_once(" until ").unwrap_or((head, ""));
        let kind = MaintenanceKind::ALL.into_iter().find(|it| it.name() == kind)?;
        Some(Self { until: until.parse().ok(), ..kind.because(reason) })
    }
}
