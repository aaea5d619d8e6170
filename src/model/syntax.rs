//! The two forms that a config file of Nomad's or Consul's can have.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Hcl,
    Json,
}

impl Syntax {
    /// `None` for a name that the agent would not load.
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.as_encoded_bytes();
        [(".hcl", Self::Hcl), (".json", Self::Json)]
            .into_iter()
            .find_map(|(ending, syntax)| name.ends_with(ending.as_bytes()).then_some(syntax))
    }
}
