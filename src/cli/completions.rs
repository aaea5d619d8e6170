//! `rejoin completions`

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;

use super::Failure;
use super::arguments::Arguments;

/// The whole command line, from which completions and man pages are made.
pub fn definition() -> clap::Command {
    Arguments::command()
}

pub fn run(shell: Shell) -> Result<(), Failure> {
    // Into memory first, because the generator panics when it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition(), "rejoin", &mut script);
    match io::stdout().write_all(&script) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::Other(format!("cannot print the script: {error}")))
        }
        _ => Ok(()),
    }
}
