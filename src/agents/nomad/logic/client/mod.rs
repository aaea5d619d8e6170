//! What the local client says about itself, in its API and in its log.

mod allocations;
mod info;
mod log;
mod log_excerpt;
mod monitor;
mod registration;

pub use allocations::{AllocationIndex, Rewind};
pub use info::{Acls, AgentSelf, ClientInfo, HealthCheck, JoinConfig, Past};
pub use log::{Cause, ClientLog};
pub use log_excerpt::{LogExcerpt, LogSource};
pub use monitor::ClientMonitor;
pub use registration::{
    NodeFacts, NodeLookup, NodeMonitor, NodeRecord, Question, ServersAnswer, TokenCheck, TokenFlaw,
};
