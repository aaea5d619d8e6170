//! What can happen to a template's host, and the schedule that a seed stands for.

use fastrand::Rng;
use rejoin::agents::template::logic::{Options, ValueSettings};
use rejoin::engine::SecretSource;
use rejoin::model::time::secs;

use super::world::VALUE_KEY;
use crate::harness::Ms;
use crate::harness::consul::Behaviour;
use crate::harness::timeline::Timeline;

#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// There are only a few lists and values, so an old record can match a new file.
    List(u8),
    Value(u8),
    Consul(Behaviour),
    /// Someone overwrites the file, or deletes it.
    Edit(Option<&'static str>),
    CheckFails(bool),
    ReloadFails(bool),
    BrokenFolder(bool),
    BrokenStateFolder(bool),
    /// Rendering and all work on files hang for this long.
    Hang(Ms),
    FreezeStream,
    /// A reload of the config, which selects the servers with this port.
    Reconfigure(u16),
    Paused(bool),
    KillRejoin,
    /// A kill just after the next rename, where the reload is easiest to lose.
    KillAfterRename,
    StartRejoin,
    EndFaults,
}

pub fn random_options(rng: &mut Rng) -> Options {
    let value = (
        "v".to_owned(),
        ValueSettings {
            source: SecretSource::Key(VALUE_KEY.into()),
            default: None,
            is_secret: true,
        },
    );
    Options {
        values: rng.bool().then_some(value).into_iter().collect(),
        has_check: rng.bool(),
        has_reload: true,
        reload_min_interval: secs(rng.u64(..3)),
        splay: secs(if rng.u8(..4) == 0 { 3 } else { 0 }),
        ..Options::default()
    }
}

pub fn random_changes(rng: &mut Rng, length: Ms) -> Timeline<Change> {
    use Change::*;
    let mut changes = Timeline::default();
    for _ in 0..rng.u8(4..14) {
        let from = rng.u64(..length * 3 / 4);
        let until = from + rng.u64(1..length / 4);
        let (begin, end) = match rng.u8(..27) {
            0..7 => (List(rng.u8(..3)), List(rng.u8(..3))),
            7..9 => (Value(rng.u8(..2)), Value(rng.u8(..2))),
            9 => (Consul(Behaviour::any_fault(rng)), Consul(Behaviour::Sound)),
            10 => (Edit(Some("edited")), Edit(None)),
            11 => (CheckFails(true), CheckFails(false)),
            12 => (ReloadFails(true), ReloadFails(false)),
            13 => (BrokenFolder(true), BrokenFolder(false)),
            14 => (Paused(true), Paused(false)),
            15..17 => (KillAfterRename, StartRejoin),
            17..19 => (BrokenStateFolder(true), BrokenStateFolder(false)),
            19 => (Hang(rng.u64(..length)), List(rng.u8(..3))),
            20 => (FreezeStream, List(rng.u8(..3))),
            21..24 => (Reconfigure(rng.u16(80..82)), Reconfigure(rng.u16(80..82))),
            _ => (KillRejoin, StartRejoin),
        };
        changes.add(from, begin);
        changes.add(until, end);
    }
    changes.add(length, EndFaults);
    changes
}
