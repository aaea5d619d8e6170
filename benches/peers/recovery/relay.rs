//! Makes paths slow and lossy, as netem would where a kernel has it.
//!
//! The router drops the packets of a path, but a packet socket sees them first, and a raw socket
//! sends them on later. So handshakes and retransmissions suffer too, unlike behind a proxy.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SendFlags, SocketType, eth, ipproto, sendto, socket};

use super::network::Network;

const TCP: u8 = 6;

#[derive(Default)]
struct State {
    seen: AtomicUsize,
    lost: AtomicUsize,
    has_ended: AtomicBool,
}

/// When it is dropped, the paths are cut until the network is healed.
pub struct Relay(Arc<State>);

impl Relay {
    /// `delay` and `loss` apply to each direction.
    pub fn start(network: &Network, pairs: &[(&str, &str)], delay: Duration, loss: f64) -> Self {
        let parse = |ip: &str| ip.parse::<Ipv4Addr>().unwrap();
        let both_ways = pairs.iter().flat_map(|&(one, other)| [(one, other), (other, one)]);
        let paths: Vec<_> = both_ways.map(|(from, to)| (parse(from), parse(to))).collect();
        let input = socket(AddressFamily::PACKET, SocketType::DGRAM, Some(eth::IP)).unwrap();
        set_socket_timeout(&input, Timeout::Recv, Some(Duration::from_millis(100))).unwrap();
        let output = socket(AddressFamily::INET, SocketType::RAW, Some(ipproto::RAW)).unwrap();
        network.cut(pairs);

        let (queue, queued) = mpsc::channel();
        let state = Arc::new(State::default());
        let relay = Self(state.clone());
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while !state.has_ended.load(Ordering::Relaxed) {
                let Ok(length) = rustix::io::read(&input, &mut buffer) else { continue };
                let packet = &buffer[..length];
                if packet[9] != TCP || !paths.contains(&addresses(packet)) {
                    continue;
                }
                state.seen.fetch_add(1, Ordering::Relaxed);
                if fastrand::f64() < loss {
                    state.lost.fetch_add(1, Ordering::Relaxed);
                } else {
                    queue.send((Instant::now() + delay, packet.to_vec())).unwrap();
                }
            }
        });
        thread::spawn(move || {
            for (due, mut packet) in queued {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                fill_in_checksum(&mut packet);
                let to = SocketAddrV4::new(addresses(&packet).1, 0);
                sendto(&output, &packet, SendFlags::empty(), &to).unwrap();
            }
        });
        relay
    }

    pub fn share_lost(&self) -> f64 {
        let seen = self.0.seen.load(Ordering::Relaxed).max(1);
        self.0.lost.load(Ordering::Relaxed) as f64 / seen as f64
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.0.has_ended.store(true, Ordering::Relaxed);
    }
}

/// The source and the destination.
fn addresses(packet: &[u8]) -> (Ipv4Addr, Ipv4Addr) {
    let at = |start: usize| <[u8; 4]>::try_from(&packet[start..start + 4]).unwrap().into();
    (at(12), at(16))
}

/// A veth leaves TCP's checksum to hardware that is not there, and a raw socket adds none.
fn fill_in_checksum(packet: &mut [u8]) {
    let header_length = usize::from(packet[0] & 0xf) * 4;
    let (header, segment) = packet.split_at_mut(header_length);
    segment[16..18].fill(0);
    let word = |pair: &[u8]| u32::from(u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]));
    let words: u32 = header[12..20].chunks(2).chain(segment.chunks(2)).map(word).sum();
    let mut sum = words + u32::from(TCP) + segment.len() as u32;
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    segment[16..18].copy_from_slice(&(!sum as u16).to_be_bytes());
}
