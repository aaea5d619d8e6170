//! Closes other programs' TCP sockets, through the kernel's `sock_diag` netlink interface.
//!
//! The layouts are those of `linux/inet_diag.h`. The kernel answers inside each call, so nothing
//! here waits.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::Duration;
use std::{fs, io};

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::capabilities::has_net_admin;
use crate::model::Endpoint;
use crate::model::time::{millis, secs};

const NLMSG_ERROR: u16 = 2;
const NLMSG_DONE: u16 = 3;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SOCK_DESTROY: u16 = 21;
const NLM_F_REQUEST: u16 = 0x1;
const NLM_F_ACK: u16 = 0x4;
const NLM_F_DUMP: u16 = 0x300;
const IPPROTO_TCP: u8 = 6;
const TCP_ESTABLISHED: u8 = 1;
const TCP_SYN_SENT: u8 = 2;
const TCP_LISTEN: u8 = 10;
const INET_DIAG_INFO: u16 = 2;
const INET_DIAG_CGROUP_ID: u16 = 21;
const HEADER_BYTES: usize = 16;

/// A socket that has received data this lately leads to a live server, whatever a probe found.
const QUIET_FOR: Duration = secs(2);

#[derive(Debug, thiserror::Error)]
pub enum CloseError {
    #[error("this process lacks CAP_NET_ADMIN")]
    NotPermitted,
    #[error("the kernel lacks CONFIG_INET_DIAG_DESTROY, or its tcp_diag module")]
    Unsupported,
    #[error("netlink failed: {0}")]
    Other(#[from] io::Error),
}

impl From<Errno> for CloseError {
    fn from(error: Errno) -> Self {
        match error {
            Errno::PERM => Self::NotPermitted,
            Errno::OPNOTSUPP | Errno::PROTONOSUPPORT | Errno::NOENT | Errno::INVAL => {
                Self::Unsupported
            }
            other => Self::Other(other.into()),
        }
    }
}

/// A connection, a dial that is still under way, or a listener.
#[derive(Debug)]
pub struct Socket {
    /// With the kernel's cookie, so that it cannot name a later socket with the same ports.
    id: SocketId,
    pub is_dial: bool,
    pub inode: u32,
    owner: Owner,
    /// `None` if it has never received data.
    since_last_data: Option<Duration>,
}

/// Tells the sockets of one service from another's. The kernel does not say which process has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Owner {
    user: u32,
    /// Linux has it from 5.8.
    cgroup: Option<[u8; 8]>,
}

/// `inet_diag_sockid`
#[derive(Clone, Copy, Debug)]
struct SocketId([u8; 48]);

impl SocketId {
    fn leading_to(peer: SocketAddr) -> Self {
        let mut id = [0; 48];
        id[2..4].copy_from_slice(&peer.port().to_be_bytes());
        match peer.ip() {
            IpAddr::V4(ip) => id[20..24].copy_from_slice(&ip.octets()),
            IpAddr::V6(ip) => id[20..36].copy_from_slice(&ip.octets()),
        }
        Self(id)
    }

    fn local_ip(&self, is_ipv4: bool) -> Option<IpAddr> {
        if is_ipv4 {
            field::<4>(&self.0, 4).map(IpAddr::from)
        } else {
            field::<16>(&self.0, 4).map(IpAddr::from)
        }
    }

    fn has_peer_of(&self, other: &Self) -> bool {
        self.0[2..4] == other.0[2..4] && self.0[20..36] == other.0[20..36]
    }
}

impl Socket {
    /// From an `inet_diag_msg`, and the `tcp_info` among its attributes.
    fn parse(message: &[u8]) -> Option<Self> {
        let attributes = message.get(72..)?;
        let info = attribute(attributes, INET_DIAG_INFO).unwrap_or_default();
        let cgroup = attribute(attributes, INET_DIAG_CGROUP_ID).and_then(|id| field(id, 0));
        let has_received = field(info, 128).is_some_and(|bytes| u64::from_ne_bytes(bytes) > 0);
        let since_last_data = field(info, 52).map(|it| millis(u32::from_ne_bytes(it).into()));
        Some(Self {
            id: SocketId(field(message, 4)?),
            is_dial: *message.get(1)? == TCP_SYN_SENT,
            inode: u32::from_ne_bytes(field(message, 68)?),
            owner: Owner { user: u32::from_ne_bytes(field(message, 64)?), cgroup },
            since_last_data: since_last_data.filter(|_| has_received),
        })
    }
}

/// Finds out whether sockets could be closed, and closes none.
pub fn can_close() -> Result<(), CloseError> {
    // No socket leads to port 0. A kernel that can close one says that it found none.
    let nowhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let netlink = Netlink::open(true)?;
    netlink.has_tcp_support()?;
    netlink.destroy(SocketId::leading_to(nowhere))?;
    if has_net_admin() { Ok(()) } else { Err(CloseError::NotPermitted) }
}

/// The socket on which a program of this host listens at this address. A name counts as loopback.
pub fn listener(address: &Endpoint) -> Option<Socket> {
    let mut wanted = SocketId([0; 48]);
    wanted.0[..2].copy_from_slice(&address.port.get().to_be_bytes());
    let is_it = |ip: IpAddr| {
        ip.is_unspecified() || address.host.ip().map_or(ip.is_loopback(), |it| it == ip)
    };
    [true, false].into_iter().find_map(|is_ipv4| {
        let sockets = Netlink::open(is_ipv4).ok()?.list(1 << TCP_LISTEN, wanted).ok()?;
        sockets.into_iter().find(|socket| socket.id.local_ip(is_ipv4).is_some_and(is_it))
    })
}

/// Closes each quiet socket to one of `peers` in this network namespace, except this process's own.
/// With a `listener`, it closes only those of the same service.
pub fn close_all_to(
    peers: &[SocketAddr],
    listener: Option<&Socket>,
    mut on_close: impl FnMut(SocketAddr, &Socket),
) -> Result<(), CloseError> {
    // Each listing walks all the host's sockets, so peers that differ only in their IP share one.
    let kinds = BTreeSet::from_iter(peers.iter().map(|peer| (peer.is_ipv4(), peer.port())));
    kinds.into_iter().try_for_each(|(is_ipv4, port)| {
        let alike = peers.iter().filter(|peer| (peer.is_ipv4(), peer.port()) == (is_ipv4, port));
        close_alike(&Netlink::open(is_ipv4)?, port, alike, listener, &mut on_close)
    })
}

fn close_alike<'a>(
    netlink: &Netlink,
    port: u16,
    peers: impl Iterator<Item = &'a SocketAddr> + Clone,
    listener: Option<&Socket>,
    on_close: &mut impl FnMut(SocketAddr, &Socket),
) -> Result<(), CloseError> {
    let with_peer = |socket: Socket| {
        let mut peers = peers.clone().copied();
        Some((peers.find(|peer| socket.id.has_peer_of(&SocketId::leading_to(*peer)))?, socket))
    };
    let to_port = SocketId::leading_to((Ipv4Addr::UNSPECIFIED, port).into());
    let sockets = netlink.list(1 << TCP_ESTABLISHED | 1 << TCP_SYN_SENT, to_port)?;
    let mut sockets: Vec<_> = sockets.into_iter().filter_map(with_peer).collect();
    sockets.retain(|(_, socket)| listener.is_none_or(|it| it.owner == socket.owner));
    sockets.retain(|(_, socket)| socket.since_last_data.is_none_or(|span| span >= QUIET_FOR));
    if sockets.is_empty() {
        return Ok(());
    }
    // Ours are the probes that would show the server to be back.
    let own = own_socket_inodes()?;
    for (peer, socket) in sockets.iter().filter(|(_, socket)| !own.contains(&socket.inode)) {
        if netlink.destroy(socket.id)? {
            on_close(*peer, socket);
        }
    }
    Ok(())
}

fn own_socket_inodes() -> io::Result<BTreeSet<u32>> {
    let inode = |entry: fs::DirEntry| {
        let target = fs::read_link(entry.path()).ok()?;
        target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    };
    Ok(fs::read_dir("/proc/self/fd")?.flatten().filter_map(inode).collect())
}

struct Netlink {
    socket: OwnedFd,
    /// Of the sockets that it asks about.
    family: u8,
}

impl Netlink {
    fn open(is_ipv4: bool) -> Result<Self, Errno> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let protocol = Some(netlink::SOCK_DIAG);
        let socket =
            rustix::net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, flags, protocol)?;
        let family = if is_ipv4 { AddressFamily::INET } else { AddressFamily::INET6 };
        Ok(Self { socket, family: family.as_raw() as u8 })
    }

    /// Without the module, a kernel answers a close as if it had found no such socket.
    fn has_tcp_support(&self) -> Result<(), Errno> {
        self.call(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, 0, SocketId([0; 48]), |_| {})
    }

    /// The kernel looks only at the ports of `wanted`.
    fn list(&self, states: u32, wanted: SocketId) -> Result<Vec<Socket>, Errno> {
        let mut sockets = Vec::new();
        self.call(SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, states, wanted, |message| {
            sockets.extend(Socket::parse(message));
        })?;
        Ok(sockets)
    }

    /// Says whether the socket was still there.
    fn destroy(&self, id: SocketId) -> Result<bool, Errno> {
        match self.call(SOCK_DESTROY, NLM_F_ACK, u32::MAX, id, |_| {}) {
            Err(Errno::NOENT | Errno::STALE) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Sends an `inet_diag_req_v2`, and reads the messages of its reply.
    fn call(
        &self,
        kind: u16,
        flags: u16,
        states: u32,
        id: SocketId,
        mut on_message: impl FnMut(&[u8]),
    ) -> Result<(), Errno> {
        let request = [
            &72_u32.to_ne_bytes()[..],
            &kind.to_ne_bytes(),
            &(NLM_F_REQUEST | flags).to_ne_bytes(),
            &[0; 8],
            &[self.family, IPPROTO_TCP, 1 << (INET_DIAG_INFO - 1), 0],
            &states.to_ne_bytes(),
            &id.0,
        ];
        rustix::net::send(&self.socket, &request.concat(), SendFlags::empty())?;
        // The kernel fills no more than this with one part of its reply.
        let mut buffer = vec![0; 32 << 10];
        loop {
            let (length, _) = rustix::net::recv(&self.socket, &mut buffer[..], RecvFlags::empty())?;
            let mut rest = buffer.get(..length).unwrap_or_default();
            while let Some((kind, message)) = next_message(&mut rest) {
                match (kind, field(message, 0).map_or(0, i32::from_ne_bytes)) {
                    (NLMSG_ERROR | NLMSG_DONE, 0) => return Ok(()),
                    (NLMSG_ERROR | NLMSG_DONE, code) => {
                        return Err(Errno::from_raw_os_error(code.saturating_neg()));
                    }
                    _ => on_message(message),
                }
            }
        }
    }
}

fn next_message<'a>(rest: &mut &'a [u8]) -> Option<(u16, &'a [u8])> {
    let length = usize::try_from(u32::from_ne_bytes(field(rest, 0)?)).ok()?;
    let (kind, message) = (u16::from_ne_bytes(field(rest, 4)?), rest.get(HEADER_BYTES..length)?);
    *rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    Some((kind, message))
}

fn attribute(mut rest: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let length = usize::from(u16::from_ne_bytes(field(rest, 0)?));
        let value = rest.get(4..length)?;
        if u16::from_ne_bytes(field(rest, 2)?) == wanted {
            return Some(value);
        }
        rest = rest.get(length.next_multiple_of(4)..)?;
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..offset + N)?.try_into().ok()
}
