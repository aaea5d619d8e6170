//! The changes to an agent that an operator wants to hear of.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::text::one_line;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RepairKind {
    Push,
    Close,
    Join,
    Reload,
    Restart,
    Leave,
    Init,
    Prune,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Repair {
    #[serde(rename = "action")]
    pub kind: RepairKind,
    /// It holds no secret.
    pub subject: String,
    /// rejoin would have done it, but was paused or only observing.
    pub withheld: bool,
}

impl RepairKind {
    pub fn of(self, subject: impl Display) -> Repair {
        Repair { kind: self, subject: one_line(&subject.to_string(), 300), withheld: false }
    }

    pub fn name(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Push => ("push", "pushed the servers"),
            Self::Close => ("close", "closed the connection to"),
            Self::Join => ("join", "joined"),
            Self::Reload => ("reload", "reloaded"),
            Self::Restart => ("restart", "restarted"),
            Self::Leave => ("leave", "left"),
            Self::Init => ("init", "created"),
            Self::Prune => ("prune", "removed the node"),
        }
    }
}

impl Display for Repair {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mood = if self.withheld { "would have " } else { "" };
        write!(f, "{mood}{} {}", self.kind.words().1, self.subject)
    }
}
