//! The command line, and its help.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::config::values;
use crate::daemon::Flags;
use crate::telemetry::logging::LogFormat;

/// Keeps this host's agents joined to the servers that Consul lists, and checks the join
#[derive(Debug, Parser)]
#[command(
    name = "rejoin",
    version,
    after_help = "\
Examples:
  rejoin once --dry-run    Show what would be written
  rejoin run               Keep the local Nomad client joined
  rejoin status            Show whether it is joined
  rejoin doctor            Find out why it is not joined

Exit codes: 0 success, 1 not ready, 2 bad usage or config."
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
    /// The config file [default: /etc/rejoin/rejoin.toml, or only [nomad] if it is missing]
    #[arg(long, short, global = true, env = "REJOIN_CONFIG", value_name = "PATH")]
    config: Option<PathBuf>,
    /// The daemon's HTTP address (overrides `listen`)
    #[arg(long, global = true, value_name = "IP:PORT", value_parser = values::listen_address)]
    listen: Option<SocketAddr>,
    /// The state folder (overrides `state_dir`)
    #[arg(long, global = true, value_name = "PATH")]
    state_dir: Option<PathBuf>,
    /// The format of log lines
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
    /// SIGHUP reloads the config. If the new config is invalid, rejoin reports that and keeps the
    /// old one. SIGTERM stops the daemon and leaves the files in place. Both signals wait for a
    /// running reload or restart of an agent to finish.
    #[command(after_help = "\
Examples:
  rejoin run
  rejoin run --config ./rejoin.toml --log-format json")]
    Run,

    /// Run once, and exit 0 if every target is joined or degraded
    ///
    /// It takes at most 15 s, unless a reload is still running then. It removes missing servers
    /// from the list immediately, adds no random delay (splay), and never restarts an agent.
    #[command(after_help = "\
Examples:
  rejoin once
  rejoin once --dry-run")]
    Once {
        /// Print a diff of the files, and change nothing
        #[arg(long)]
        dry_run: bool,
    },

    /// Check the config and its templates, without using the network
    #[command(after_help = "\
Examples:
  rejoin validate
  rejoin validate --config ./rejoin.toml")]
    Validate,

    /// Show the daemon's status, and exit 0 if every target is joined or degraded
    #[command(after_help = "\
Examples:
  rejoin status
  rejoin status --json | jq -r '.targets[].problems[0].reason'")]
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },

    /// Wait until the daemon reports that every target is joined or degraded
    ///
    /// It prints what it is waiting for. If the daemon has not started yet, it waits for that too.
    #[command(after_help = "\
Examples:
  rejoin wait
  rejoin wait --timeout 90s || rejoin doctor")]
    Wait {
        /// Exit 1, with the reason, after this long
        #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = values::duration)]
        timeout: Duration,
    },

    /// Check each step from Consul to the agent's join, and exit 1 if one fails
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

    /// Read every host's state from Consul, and exit 1 if any host is not joined or is missing
    ///
    /// Planned work does not count. To find missing hosts, it also reads the lists of Consul, Nomad
    /// and Docker, with this host's settings or the usual variables such as NOMAD_ADDR.
    #[command(after_help = "\
Examples:
  rejoin fleet
  rejoin fleet --datacenter eu-1 --json")]
    Fleet {
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// The Consul service whose check calls each host's /health
        #[arg(long, default_value = "rejoin", value_name = "NAME")]
        service: String,
        /// The datacenter [default: the local one]
        #[arg(long, value_name = "NAME")]
        datacenter: Option<String>,
    },

    /// List this host's incidents, with their causes and what rejoin did
    ///
    /// It reads the state folder, and needs no daemon.
    #[command(after_help = "\
Examples:
  rejoin history
  rejoin history nomad --since 24h --json")]
    History {
        /// The target's name [default: every target]
        target: Option<String>,
        /// Leave out incidents that ended longer ago than this
        #[arg(long, value_name = "DURATION", value_parser = values::any_duration)]
        since: Option<Duration>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },

    /// Accept the new cluster that rejoin has found as this host's own
    ///
    /// Use it when a target reports unknown_cluster, and that cluster has replaced the old one. It
    /// prints the servers that it accepted, and refuses if it finds several clusters.
    #[command(after_help = "\
Examples:
  rejoin adopt nomad
  rejoin adopt consul_agent")]
    Adopt {
        /// The target's name
        target: String,
    },

    /// Stop making changes to a target, but keep reporting its state
    ///
    /// A paused host counts as planned work, and raises no alert. The pause lasts until `rejoin
    /// resume` or the end of --for, even if rejoin restarts. The command returns when any running
    /// change has finished.
    #[command(after_help = "\
Examples:
  rejoin pause --reason 'kernel upgrade' --for 2h
  rejoin pause nomad")]
    Pause {
        /// The target's name [default: every target]
        target: Option<String>,
        /// What `rejoin fleet` shows for this host
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        /// End the pause after this long
        #[arg(long = "for", value_name = "DURATION", value_parser = values::duration)]
        span: Option<Duration>,
    },

    /// End a pause
    #[command(after_help = "\
Examples:
  rejoin resume          Every target
  rejoin resume nomad    Only this one")]
    Resume {
        /// The target's name [default: every target]
        target: Option<String>,
    },

    /// Remove the service that rejoin has registered with the local Consul agent
    ///
    /// Removing the package runs it. Stop the daemon first, or it registers the service again.
    #[command(after_help = "\
Examples:
  rejoin deregister    After `systemctl disable --now rejoin`")]
    Deregister,

    /// Print a shell completion script
    #[command(after_help = "\
Examples:
  rejoin completions bash > ~/.local/share/bash-completion/completions/rejoin
  rejoin completions fish > ~/.config/fish/completions/rejoin.fish")]
    Completions {
        /// The shell that will load it
        shell: clap_complete::Shell,
    },
}
