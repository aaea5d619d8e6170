//! What a value needs in order to be kept in the state folder.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub trait StateFormat: Serialize + DeserializeOwned {
    /// A target's file is named `TARGET.KIND.json`.
    const KIND: &str;
    const VERSION: u64;
}
