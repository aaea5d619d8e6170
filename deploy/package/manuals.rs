//! Writes the package's man pages and shell completions into the folder that it is given.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

fn main() -> io::Result<()> {
    let folder = std::env::args_os().nth(1).map(PathBuf::from);
    let folder = folder.ok_or_else(|| io::Error::other("usage: manuals FOLDER"))?;
    fs::create_dir_all(folder.join("man"))?;
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut rejoin::cli::definition(), "rejoin", &folder)?;
    }
    let mut rejoin = rejoin::cli::definition().disable_help_subcommand(true);
    rejoin.build();
    write_pages(&rejoin, &folder.join("man"))
}

fn write_pages(command: &Command, folder: &Path) -> io::Result<()> {
    // clap_mangen would run the examples together into one paragraph.
    let page = Man::new(command.clone().after_help(None::<&str>))
        .source(concat!("rejoin ", env!("CARGO_PKG_VERSION")));
    let mut file = File::create(folder.join(page.get_filename()))?;
    page.render(&mut file)?;
    if let Some(help) = command.get_after_help() {
        file.write_all(examples(&help.to_string()).to_roff().as_bytes())?;
    }
    let mut shown = command.get_subcommands().filter(|inner| !inner.is_hide_set());
    shown.try_for_each(|inner| write_pages(inner, folder))
}

fn examples(help: &str) -> Roff {
    let mut section = Roff::new();
    section.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in help.lines().filter(|line| *line != "Examples:") {
        section.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
    }
    section.control("fi", []);
    section
}
