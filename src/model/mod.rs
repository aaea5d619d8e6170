//! The values that every other module passes around. Nothing here does I/O.

mod catalog;
pub mod certificate;
mod cluster_node;
mod endpoint;
pub mod health_text;
pub mod history;
mod maintenance;
mod offer;
mod problem;
mod repair;
mod secret;
mod selection;
mod server_set;
mod state_format;
mod status;
mod syntax;
pub mod text;
pub mod time;
mod timestamp;

pub use catalog::{Address, Catalog, Details, Health, Instance, TaggedAddress};
pub use cluster_node::{ClusterNode, Presence};
pub use endpoint::{AddressError, Endpoint, Host};
pub use maintenance::{Maintenance, MaintenanceKind};
pub use offer::{Adoption, Offer};
pub use problem::{Named, Problem, Reason, Warning, WarningReason};
pub use repair::{Repair, RepairKind};
pub use secret::Secret;
pub use selection::{AddressFrom, Selection, Selector};
pub use server_set::{Server, ServerSet};
pub use state_format::StateFormat;
pub use status::{CertificateExpiry, Heartbeat, ReportedStatus, State, Status, TargetStatus};
pub use syntax::Syntax;
pub use timestamp::Timestamp;
