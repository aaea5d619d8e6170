//! What a kind of agent tells the rest of the program about itself.

use std::any::Any;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::Context;
use super::consul_agent::LocalAgent;
use super::nomad::Defaults;
use crate::config::{ConfigError, Environment, Section, Sources};
use crate::consul::ConsulSettings;
use crate::engine::{Inspection, TargetSettings};
use crate::model::{ClusterNode, Selector};
use crate::system::files::{Destination, StateDir};
use crate::system::http::ClientSettings;

pub struct Kind {
    /// The name of its config section, and the `kind` in `/status`.
    pub name: &'static str,
    pub sections: Sections,
    /// The keys that it takes besides those of every target.
    pub keys: &'static [&'static [&'static str]],
    pub read: ReadSection,
    /// Checks of all its sections together that need another process. It runs after `read`.
    pub verify: fn(&[Section]) -> Result<(), ConfigError>,
}

/// Reads the kind's own keys. The selector has its default service and tags.
type ReadSection =
    fn(&Section, &mut ConfigContext) -> Result<(Arc<dyn Agent>, Selector), ConfigError>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sections {
    /// `[KIND]`, for a target named like its kind.
    One,
    /// Any number of `[KIND.NAME]`.
    Named,
}

impl Kind {
    /// The section as the docs write it.
    pub fn heading(&self) -> String {
        match self.sections {
            Sections::One => format!("[{}]", self.name),
            Sections::Named => format!("[{}.NAME]", self.name),
        }
    }
}

/// The rest of the config, for a section that depends on it.
pub struct ConfigContext<'a> {
    pub root: &'a Section<'a>,
    pub environment: &'a Environment,
    pub consul: &'a ConsulSettings,
    /// The same, with the gaps filled from Nomad's own config. Swarm and templates do not use it,
    /// because they would read and write keys with a token that nobody chose for that.
    pub nomad_consul: &'a ConsulSettings,
    pub nomad_consul_sources: &'a Sources,
    pub nomad_defaults: &'a Defaults,
    pub consul_agent: &'a LocalAgent,
    pub state_dir: &'a StateDir,
    /// Settings that work, but perhaps not as meant.
    pub warnings: &'a mut Vec<String>,
}

/// One target's own settings.
pub trait Agent: DynEq + fmt::Debug + Send + Sync {
    /// Builds the reconciler and the executor, and passes them to [`Context::run`]. It may block.
    fn start(&self, context: Context) -> BoxFuture<'static, Inspection>;

    /// The file that it writes.
    fn file(&self) -> Option<&Destination> {
        None
    }

    /// The files that it reads, and so must not write.
    fn input_files(&self) -> Vec<&Path> {
        Vec::from_iter(self.api().and_then(ClientSettings::token_file))
    }

    /// How it reaches its agent, so that `rejoin validate` can try the credentials.
    fn api(&self) -> Option<&ClientSettings> {
        None
    }

    /// How it reaches Consul, if its agent's own config adds to `[consul]`.
    fn consul(&self) -> Option<&ConsulSettings> {
        None
    }

    /// Whether it takes defaults from its agent's own config.
    fn inherits(&self) -> bool {
        false
    }

    /// The services that it watches besides its target's own.
    fn further_services(&self) -> Vec<&Selector> {
        Vec::new()
    }

    /// Every node of its cluster, for `rejoin fleet`. A kind without such a list has none.
    fn cluster_nodes(&self) -> Option<BoxFuture<'static, Result<Vec<ClusterNode>, String>>> {
        None
    }

    /// Finds the mistakes that only `rejoin validate` looks for, or gives a warning. It may block.
    fn validate(&self, _target: &TargetSettings) -> Result<Option<String>, String> {
        Ok(None)
    }
}

/// Lets a reload tell whether a target's settings have changed. Derive `PartialEq` to get it.
pub trait DynEq: Any {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Any + PartialEq> DynEq for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}
