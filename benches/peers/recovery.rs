//! How long a Nomad client takes to come back, with rejoin and with its own auto-join.

use crate::Scenario;

pub const SCENARIOS: &[Scenario] = &[];
