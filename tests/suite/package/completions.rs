//! `rejoin completions`

use std::fs::File;

use crate::lab::{lab, run};

#[test]
fn every_shell_gets_every_command_and_no_config_is_needed() {
    lab(&[], |lab| {
        for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
            let script = lab.rejoin(&["completions", shell]).expect_code(0).stdout;
            for command in rejoin::cli::definition().get_subcommands() {
                assert!(script.contains(command.get_name()), "{shell} lacks {command}");
            }
        }
        lab.rejoin(&["completions", "csh"]).expect_code(2).says("possible values: bash");
    });
}

#[test]
fn bash_completes_a_command_and_its_flag() {
    lab(&["bash"], |lab| {
        lab.write("script", lab.rejoin(&["completions", "bash"]).stdout);
        lab.write(
            "ask",
            r#". ./script; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _rejoin rejoin "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#,
        );
        assert_eq!(lab.sh("bash ask rejoin vali"), "validate\n");
        assert_eq!(lab.sh("bash ask rejoin once --dry"), "--dry-run\n");
    });
}

#[test]
fn a_closed_pipe_is_no_error_but_a_full_disk_is() {
    lab(&[], |lab| {
        let command = || lab.command(&["completions", "bash"]);
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(run(command().stdout(closed)).expect_code(0).stderr, "");
        let full = File::options().write(true).open("/dev/full").unwrap();
        run(command().stdout(full)).expect_code(1).says("cannot print the script");
    });
}
