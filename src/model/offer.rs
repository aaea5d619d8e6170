//! A cluster that rejoin will not join on its own, and the operator's word to join it.

use serde::{Deserialize, Serialize};

use super::{Endpoint, StateFormat};

/// A cluster that `rejoin adopt` could accept now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// It stays the same for one cluster. Only the kind of agent that made it knows its meaning.
    pub id: String,
    pub servers: Vec<Endpoint>,
}

/// What `rejoin adopt` leaves in the state folder, until the daemon takes it. It names one offer,
/// so that it cannot accept a cluster which has appeared since the operator looked.
#[derive(Debug, Serialize, Deserialize)]
pub struct Adoption {
    pub offer: String,
}

impl StateFormat for Adoption {
    const KIND: &str = "adopt";
    const VERSION: u64 = 1;
}
