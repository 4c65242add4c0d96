//! Loopback ports that stay reserved while their listener is down.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

/// Below the range for outgoing connections, one of which could otherwise take the port of a
/// killed server. The same goes for the Cluster bus, which listens 10,000 higher.
const CANDIDATES: Range<u16> = 12_000..22_000;

/// A TCP port that no other test, in this process or another, will choose.
///
/// An unrelated program may still be using it, so whoever fails to listen takes another.
#[derive(Debug)]
pub(crate) struct Port {
    address: SocketAddr,
    /// The UDP port of the same number acts as a machine-wide lock that dies with its process.
    _lock: UdpSocket,
}

impl Port {
    pub(crate) fn reserve() -> Self {
        let try_one = |_| {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(CANDIDATES)));
            Some(Self { address, _lock: UdpSocket::bind(address).ok()? })
        };
        (0..1000).find_map(try_one).expect("no loopback port is free")
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }
}
