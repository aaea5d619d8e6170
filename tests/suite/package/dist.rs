//! What `make dist` builds, as far as it can be checked without installing it.

use std::process::Command;

use super::guest::built;
use crate::lab::consul::Consul;
use crate::lab::nomad::Nomad;
use crate::lab::rejoin::{BINARY, Rejoin};
use crate::lab::{Lab, REPOSITORY, lab, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Debian's name for each processor, Red Hat's, and readelf's.
const PROCESSORS: [[&str; 3]; 2] = [["amd64", "x86_64", "X86-64"], ["arm64", "aarch64", "AArch64"]];
/// The libraries that come with glibc 2.17.
const LIBRARIES: [&str; 7] =
    ["libc", "libm", "libdl", "librt", "libutil", "libpthread", "ld-linux"];
/// Where Debian's libc6-arm64-cross has its files.
const ARM64_ROOT: &str = "/usr/aarch64-linux-gnu";

/// The path of the package whose name ends so, as in `amd64.deb` or `x86_64.rpm`.
pub fn package(ending: &str) -> String {
    let name = match ending.ends_with(".deb") {
        true => format!("dist/rejoin_{VERSION}-1_{ending}"),
        false => format!("dist/rejoin-{VERSION}-1.{ending}"),
    };
    built(&name).display().to_string()
}

/// Packs the x86-64 binary again as release 2, for the guest to find in `later/`.
pub fn build_later(lab: &Lab, format: &str) {
    let mut command = Command::new(format!("{REPOSITORY}/scripts/package"));
    command.args(["amd64", &unpack_binary(lab, "x86_64")]).arg(built("manuals"));
    run(command.args(["root/lab/later", format]).env("PACKAGE_RELEASE", "2")).expect_code(0);
}

fn unpack_binary(lab: &Lab, machine: &str) -> String {
    let tarball = package(&format!("{machine}.tar.gz"));
    lab.sh(&format!("mkdir {machine}; tar -xf '{tarball}' -C {machine} usr/bin/rejoin"));
    lab.path(&format!("{machine}/usr/bin/rejoin"))
}

/// What the binary asks of a host that glibc 2.17 does not give.
fn needs_beyond_glibc_2_17(lab: &Lab, binary: &str) -> Vec<String> {
    let report = lab.sh(&format!("readelf --wide --dynamic --version-info '{binary}'"));
    let is_beyond = |word: &&str| {
        if let Some(version) = word.strip_prefix("GLIBC_") {
            let minor = version.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
            return minor.is_none_or(|minor| minor > 17);
        }
        let is_known = LIBRARIES
            .iter()
            .any(|name| word.strip_prefix(name).is_some_and(|rest| rest.starts_with(['.', '-'])));
        *word == "RELR" || word.contains(".so") && !is_known
    };
    assert!(report.contains("GLIBC_2."), "{report}");
    report.split([' ', '\n', '(', ')', '[', ']']).filter(is_beyond).map(str::to_owned).collect()
}

#[test]
#[ignore = "needs the packages: make release-check"]
fn the_binaries_need_only_glibc_2_17_and_are_hardened() {
    lab(&["readelf", &package("aarch64.tar.gz")], |lab| {
        for [_, machine, processor] in PROCESSORS {
            let binary = unpack_binary(lab, machine);
            assert_eq!(needs_beyond_glibc_2_17(lab, &binary), [""; 0], "{machine}");
            let report = lab.sh(&format!("readelf --wide --file-header --segments {binary}"));
            for part in [processor, "Position-Independent", "GNU_RELRO", "GNU_STACK"] {
                assert!(report.contains(part), "{part} is not in {report}");
            }
        }
        // An ordinary build shows that the check can fail.
        assert!(needs_beyond_glibc_2_17(lab, BINARY).contains(&"GLIBC_2.34".to_owned()));
    });
}

#[test]
#[ignore = "needs the packages: make release-check"]
fn the_three_formats_hold_the_same_files_and_match_their_checksums() {
    lab(&["dpkg-deb", "rpm", "rpm2archive", &package("aarch64.rpm")], |lab| {
        let checked = lab.sh(&format!("cd '{}'; sha256sum -c SHA256SUMS", built("dist").display()));
        assert_eq!(checked.matches(": OK\n").count(), 6, "{checked}");
        for [architecture, machine, _] in PROCESSORS {
            let deb = package(&format!("{architecture}.deb"));
            let rpm = package(&format!("{machine}.rpm"));
            let tarball = package(&format!("{machine}.tar.gz"));
            lab.sh(&format!(
                "mkdir {machine}; cd {machine}; mkdir rpm tar; dpkg-deb -x '{deb}' deb
                rpm2archive - < '{rpm}' | tar -xzC rpm; tar -xf '{tarball}' -C tar
                diff -r rpm tar >&2; diff -r --exclude copyright deb tar >&2"
            ));
            assert_eq!(
                lab.sh(&format!("dpkg-deb --field '{deb}' Architecture Depends")),
                format!("Architecture: {architecture}\nDepends: libc6 (>= 2.17)\n")
            );
            let query = format!("rpm -qp --qf '%{{ARCH}}\\n' --requires '{rpm}'");
            run(Command::new("sh").args(["-c", &query])).says(machine).says("glibc >= 2.17");
        }
    });
}

#[test]
#[ignore = "needs the packages and an emulator: make release-check"]
fn the_arm64_binary_joins_a_real_client_under_emulation() {
    let needs = ["consul", "nomad", "qemu-aarch64", ARM64_ROOT, &package("aarch64.tar.gz")];
    lab(&needs, |lab| {
        let _consul = Consul::start(lab);
        let nomad = Nomad::new(lab);
        let _client = nomad.client();
        lab.configure_nomad("");
        let mut command = Command::new("qemu-aarch64");
        command.args(["-L", ARM64_ROOT, &unpack_binary(lab, "aarch64"), "run"]);
        command.env("REJOIN_CONFIG", lab.path("rejoin.toml"));
        let rejoin = Rejoin::spawn(lab, "rejoin", &mut command, "127.0.0.1:4649");
        rejoin.await_health(503, "nomad: not_joined ");

        // The client started without the drop-in, so only rejoin's push can join it.
        let server = nomad.server("127.0.0.2");
        rejoin.await_health(200, "nomad: joined\n");
        server.await_client();
        lab.await_drop_in(&["127.0.0.2"]);
    });
}
