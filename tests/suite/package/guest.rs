//! Runs a test again inside a virtual machine that has systemd as PID 1 and no network card.
//!
//! The test binary is copied in, so the lab's fakes and waits work there as they do here.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use super::dist::package;
use crate::lab::{Lab, lab, run, within};

/// Where the guest has the `.deb`.
pub const PACKAGE: &str = "/lab/rejoin.deb";
const BOOT_VARIABLE: &str = "GUEST_BOOT";

/// A path in the build folder.
pub fn built(path: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(path)
}

#[derive(Clone, Copy)]
pub struct Guest<'a> {
    /// Debian's name for its release.
    pub release: &'a str,
    /// What the host needs for `prepare`.
    pub needs: &'a [&'a str],
    /// Programs of the host's that the machine gets.
    pub programs: &'a [&'a str],
    /// Runs on the host first. What it puts in `root/lab` is in the machine's working folder.
    pub prepare: fn(&Lab),
}

pub const DEBIAN_12: Guest =
    Guest { release: "bookworm", needs: &[], programs: &[], prepare: |_| {} };
/// This one has rpm too.
pub const DEBIAN_13: Guest = Guest { release: "trixie", ..DEBIAN_12 };

/// Boots Debian 12 as it is.
pub fn guest(boots: &[fn(&Lab)]) {
    DEBIAN_12.run(boots);
}

impl Guest<'_> {
    /// Boots one machine once for each of `boots`, and runs that function in it as root.
    pub fn run(self, boots: &[fn(&Lab)]) {
        let package = package("amd64.deb");
        let needs = [&["root", "boot-guest", "mke2fs", &package], self.needs, self.programs];
        lab(&needs.concat(), |lab| {
            if let Ok(number) = env::var(BOOT_VARIABLE) {
                return boots[number.parse::<usize>().unwrap()](lab);
            }
            let root = built("tools/guest").join(self.release);
            run(Command::new("cp").arg("-a").arg(root).arg("root")).expect_code(0);
            lab.sh(&format!("mkdir root/lab; cp '{package}' root{PACKAGE}"));
            for program in self.programs {
                lab.sh(&format!("cp \"$(command -v {program})\" root/usr/local/bin"));
            }
            (self.prepare)(lab);
            make_disk(lab);
            (0..boots.len()).for_each(|number| boot(lab, number));
        });
    }
}

fn make_disk(lab: &Lab) {
    let name = thread::current().name().unwrap().to_owned();
    let unit = format!(
        "[Unit]
        After=multi-user.target
        SuccessAction=poweroff
        FailureAction=poweroff
        [Service]
        WorkingDirectory=/lab
        Environment=LAB_FOLDER=/lab
        ExecStart=/lab/suite --exact {name} --nocapture --include-ignored
        ExecStopPost=journalctl --boot --unit rejoin --lines 40 --output short-monotonic
        StandardOutput=file:/dev/ttyS1"
    );
    lab.write("root/etc/systemd/system/suite.service", unit);
    fs::copy(env::current_exe().unwrap(), lab.path("root/lab/suite")).unwrap();
    lab.sh("mke2fs -q -t ext4 -d root disk 1G; rm -r root");
}

fn boot(lab: &Lab, number: usize) {
    let kernel_arguments = format!(
        "root=/dev/nvme0n1 rootwait rw console=ttyS0 panic=-1 quiet systemd.wants=suite.service \
        systemd.mask=serial-getty@ttyS0.service systemd.setenv={BOOT_VARIABLE}={number}"
    );
    let report = format!("boot-{number}.txt");
    let mut command = Command::new("boot-guest");
    command.args(["-m", "1024", "-no-reboot", "-append", &kernel_arguments]);
    command.args(["-drive", "file=disk,format=raw,if=none,id=disk,cache=unsafe"]);
    command.args(["-device", "nvme,drive=disk,serial=disk"]);
    command.args(["-serial", "file:console.log", "-serial", &format!("file:{report}")]);
    let mut qemu = lab.spawn("qemu", &mut command);
    within(900, "the guest to power off", || (!qemu.is_running()).then_some(()));
    let report = lab.read(&report);
    assert!(report.contains("test result: ok. 1 passed"), "in boot {number}:\n{report}");
}
