//! From what the catalog says to the list that a target uses. Nothing here does I/O.

mod endpoint;
mod held;
mod instance;
mod select;
mod set;
mod tracker;

pub use endpoint::{AddressError, Endpoint, Host};
pub use instance::{Address, Catalog, Health, Instance, TaggedAddress};
pub use select::{AddressFrom, Selection, Selector};
pub use set::{Server, ServerSet};
pub use tracker::{Observation, Policy, Tracker, View};
