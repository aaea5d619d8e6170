//! What is known of the servers, and how it is found out.
//!
//! The [`ServerTable`] holds what every probe has found. The [`Prober`] plans the probes, which have
//! three depths: a quick dial of the client's own servers, a patient check of one that may be dead,
//! and a round that asks each server for its leader and its cluster.

pub mod choice;
mod cluster_record;
mod clusters;
mod fallback;
mod liveness;
mod probe;
mod prober;
mod round;
mod sighting;
mod survey;
mod suspicion;
mod table;

pub use choice::{Candidate, Rank};
pub use cluster_record::{ClusterId, ClusterRecord};
pub use clusters::{Clusters, Standing};
pub use liveness::Liveness;
pub use probe::{ClientProfile, Probe, ProbeResult, Refusal, ServerInfo, own_certificate_fault};
pub use prober::{Prober, RoundOutcome};
pub use round::RoundId;
pub use sighting::Sighting;
pub use suspicion::Suspicion;
pub use table::{ANSWER_VALID_FOR, ServerTable};
