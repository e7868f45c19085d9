//! Sockets that reach only loopback, for a sandbox that is in a network which it may not use.

use std::{
    fs, io,
    net::SocketAddrV4,
    os::fd::{AsRawFd, OwnedFd},
};

use rustix::{
    io::Errno,
    net::{self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, netlink},
};

use crate::sys::checked;

/// The same in every network namespace.
const LOOPBACK_INDEX: u32 = 1;

/// Whether any route leads elsewhere than to loopback. In doubt, one does.
pub fn has_routes() -> bool {
    let v4 = fs::read_to_string("/proc/net/route").map_or(2, |table| table.lines().count());
    // A kernel can lack IPv6.
    let v6 = fs::read_to_string("/proc/net/ipv6_route").unwrap_or_default();
    v4 > 1 || v6.lines().any(|route| !route.ends_with(" lo"))
}

/// What `socket` with these arguments would make, but tied to loopback. Undoing that takes
/// `CAP_NET_RAW`. A datagram can name an interface of its own, so those sockets cannot send; they
/// still serve to ask about interfaces.
pub fn socket(family: i32, kind: i32, protocol: i32) -> Result<OwnedFd, Errno> {
    // Anyone can tie an IPv6 socket to another interface, by binding it to a link-local address.
    if family != libc::AF_INET {
        return Err(Errno::AFNOSUPPORT);
    }
    let is_stream = match (kind & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK), protocol) {
        (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => true,
        (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => false,
        _ => return Err(Errno::PROTONOSUPPORT),
    };
    let socket = net::socket_with(
        AddressFamily::INET,
        if is_stream { SocketType::STREAM } else { SocketType::DGRAM },
        SocketFlags::from_bits_retain(
            (kind & libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC).cast_unsigned(),
        ),
        None,
    )?;
    let (level, option) = (libc::SOL_SOCKET, libc::SO_BINDTODEVICE);
    // SAFETY: the kernel only reads the three bytes of the name.
    checked(unsafe {
        libc::setsockopt(socket.as_raw_fd(), level, option, c"lo".as_ptr().cast(), 3)
    })
    .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
    if !is_stream {
        // The kernel answers "not connected", and shuts it all the same, for good.
        net::shutdown(&socket, Shutdown::Write).ok();
    }
    Ok(socket)
}

/// The inode of the TCP socket at `own` that is connected over loopback to `peer`. An error means
/// that the kernel does not tell: see sock_diag(7).
pub fn inode_at(own: SocketAddrV4, peer: SocketAddrV4) -> io::Result<u64> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const LENGTH: u32 = 72;
    const INODE: usize = 16 + 68;
    let address = |address: SocketAddrV4| [&address.ip().octets()[..], &[0; 12]].concat();
    let request = [
        // A `nlmsghdr`, flagged as a request.
        &LENGTH.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &1u16.to_ne_bytes(),
        &[0; 8],
        // An `inet_diag_req_v2`: IPv4, TCP, any state and no cookie.
        &[2, 6, 0, 0],
        &[0xff; 4],
        &own.port().to_be_bytes(),
        &peer.port().to_be_bytes(),
        &address(own),
        &address(peer),
        &LOOPBACK_INDEX.to_ne_bytes(),
        &[0xff; 8],
    ];
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let kernel = net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?;
    net::send(&kernel, &request.concat(), SendFlags::empty())?;
    let mut answer = [0; 512];
    net::recv(&kernel, &mut answer[..], RecvFlags::DONTWAIT)?;
    if answer[4..6] != SOCK_DIAG_BY_FAMILY.to_ne_bytes() {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(u32::from_ne_bytes(*answer[INODE..].first_chunk().expect("it is long enough")).into())
}
