//! Keeps `CAP_NET_ADMIN`, which rejoin has for closing sockets, away from the programs that it runs.

use std::io;

use rustix::process::{geteuid, getpid};
use rustix::thread::{
    CapabilitySet, capabilities, remove_capability_from_bounding_set, set_capabilities,
    set_no_new_privs,
};

/// It asks about the main thread, because the calling one may have started a command.
pub fn has_net_admin() -> bool {
    capabilities(Some(getpid())).is_ok_and(|held| held.effective.contains(CapabilitySet::NET_ADMIN))
}

/// Takes it from the calling thread for good, and so from every program that this thread starts.
///
/// A root that nothing confines is left as it is. Its commands could take the capability back, and
/// some need it, such as a reload that runs `nft`.
pub fn drop_net_admin() -> io::Result<()> {
    let mut held = capabilities(None)?;
    if !held.permitted.contains(CapabilitySet::NET_ADMIN)
        || held.permitted.contains(CapabilitySet::SYS_ADMIN)
    {
        return Ok(());
    }
    // A program that root starts gets the whole bounding set, unless it may gain no privileges.
    if remove_capability_from_bounding_set(CapabilitySet::NET_ADMIN).is_err() && geteuid().is_root()
    {
        set_no_new_privs(true)?;
    }
    for set in [&mut held.effective, &mut held.permitted, &mut held.inheritable] {
        set.remove(CapabilitySet::NET_ADMIN);
    }
    set_capabilities(None, held).map_err(|error| {
        io::Error::other(format!(
            "cannot drop CAP_NET_ADMIN; allow the system call capset ({error})"
        ))
    })
}
