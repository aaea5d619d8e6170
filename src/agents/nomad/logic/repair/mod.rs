//! What rejoin does for a client that is out, from the mildest step to the harshest.

mod close;
mod rescue;
mod restart;

pub use close::{Closer, Closing};
pub use rescue::Rescue;
pub use restart::{Restart, Situation};
