//! The command line, and its help.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::config::values;
use crate::daemon::Flags;
use crate::telemetry::logging::LogFormat;

/// Keeps this host's agents joined to the servers that Consul lists, and proves it
#[derive(Debug, Parser)]
#[command(
    name = "rejoin",
    version,
    after_help = "\
Examples:
  rejoin once --dry-run    Show what would be written
  rejoin run               Keep the local Nomad client joined
  rejoin status            Ask whether it is
  rejoin doctor            Find out why not

Exit codes: 0 fine, 1 not ready, 2 bad usage or config."
)]
pub struct Arguments {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Options for every command")]
pub struct Global {
    /// The config file [default: /etc/rejoin/rejoin.toml, or [nomad] alone if that is absent]
    #[arg(long, short, global = true, env = "REJOIN_CONFIG", value_name = "PATH")]
    config: Option<PathBuf>,
    /// The daemon's HTTP address, in place of `listen`
    #[arg(long, global = true, value_name = "IP:PORT", value_parser = values::listen_address)]
    listen: Option<SocketAddr>,
    /// The state folder, in place of `state_dir`
    #[arg(long, global = true, value_name = "PATH")]
    state_dir: Option<PathBuf>,
    /// The form of log lines
    #[arg(
        long,
        global = true,
        env = "REJOIN_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    pub log_format: LogFormat,
    /// error, warn, info, debug or trace
    #[arg(
        long,
        global = true,
        env = "REJOIN_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    pub log_level: LevelFilter,
}

impl Global {
    pub fn flags(&self) -> Flags {
        Flags {
            config: self.config.clone(),
            listen: self.listen,
            state_dir: self.state_dir.clone(),
        }
    }
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run the daemon
    ///
    /// SIGHUP reloads the config; an invalid one is reported and the old one stays. SIGTERM stops
    /// the daemon and leaves the files. Both let a reload or restart that has begun finish.
    #[command(after_help = "\
Examples:
  rejoin run
  rejoin run --config ./rejoin.toml --log-format json")]
    Run,

    /// Make one pass, and exit 0 if every target is joined or degraded
    ///
    /// It takes at most 15 s, unless a reload is still running then. It drops absent servers at
    /// once, adds no splay, and never restarts an agent.
    #[command(after_help = "\
Examples:
  rejoin once
  rejoin once --dry-run")]
    Once {
        /// Print a diff of the files, and change nothing
        #[arg(long)]
        dry_run: bool,
    },

    /// Check the config and its templates, offline
    #[command(after_help = "\
Examples:
  rejoin validate
  rejoin validate --config ./rejoin.toml")]
    Validate,

    /// Ask the running daemon, and exit 0 if every target is joined or degraded
    #[command(after_help = "\
Examples:
  rejoin status
  rejoin status --json | jq -r '.targets[].problems[0].reason'")]
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },

    /// Block until the daemon reports every target joined or degraded
    ///
    /// It prints what it is waiting for as that changes, and waits for the daemon to start.
    #[command(after_help = "\
Examples:
  rejoin wait
  rejoin wait --timeout 90s || rejoin doctor")]
    Wait {
        /// Exit 1, with the reason, after this long
        #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = values::duration)]
        timeout: Duration,
    },

    /// Check every link from Consul to the proof of the join, and exit 1 if one has failed
    ///
    /// It needs no daemon, changes nothing, and ends within 10 s.
    #[command(after_help = "\
Examples:
  rejoin doctor
  rejoin doctor --json")]
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },

    /// Read every host's state from Consul, and exit 1 if any host is out
    #[command(after_help = "\
Examples:
  rejoin fleet
  rejoin fleet --datacenter eu-1 --json")]
    Fleet {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// The Consul service whose check asks each host's /health
        #[arg(long, default_value = "rejoin", value_name = "NAME")]
        service: String,
        /// The datacenter [default: the local one]
        #[arg(long, value_name = "NAME")]
        datacenter: Option<String>,
    },

    /// Observe a target without touching it, across restarts too
    ///
    /// It returns when any change that was under way has ended.
    #[command(after_help = "\
Examples:
  rejoin pause          Every target
  rejoin pause nomad    Only this one")]
    Pause {
        /// The target's name [default: every target]
        target: Option<String>,
    },

    /// Undo a pause
    #[command(after_help = "\
Examples:
  rejoin resume          Every target
  rejoin resume nomad    Only this one")]
    Resume {
        /// The target's name [default: every target]
        target: Option<String>,
    },

    /// Print a script that completes rejoin's commands in a shell
    #[command(after_help = "\
Examples:
  rejoin completions bash > ~/.local/share/bash-completion/completions/rejoin
  rejoin completions fish > ~/.config/fish/completions/rejoin.fish")]
    Completions {
        /// The shell that will load it
        shell: clap_complete::Shell,
    },
}
