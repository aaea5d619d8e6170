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
    pub failed: bool,
}

impl RepairKind {
    pub fn of(self, subject: impl Display) -> Repair {
        Repair {
            kind: self,
            subject: one_line(&subject.to_string(), 300),
            withheld: false,
            failed: false,
        }
    }

    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// Its name, then its verb in the present and in the past, and what follows that.
    fn words(self) -> (&'static str, &'static str, &'static str, &'static str) {
        match self {
            Self::Push => ("push", "push", "pushed", " the servers"),
            Self::Close => ("close", "close", "closed", " the connection to"),
            Self::Join => ("join", "join", "joined", ""),
            Self::Reload => ("reload", "reload", "reloaded", ""),
            Self::Restart => ("restart", "restart", "restarted", ""),
            Self::Leave => ("leave", "leave", "left", ""),
            Self::Init => ("init", "create", "created", ""),
            Self::Prune => ("prune", "remove", "removed", " the node"),
        }
    }
}

impl Display for Repair {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (_, verb, past, rest) = self.kind.words();
        match (self.withheld, self.failed) {
            (true, _) => write!(f, "would have {past}"),
            (_, true) => write!(f, "failed to {verb}"),
            _ => f.write_str(past),
        }?;
        write!(f, "{rest} {}", self.subject)
    }
}
