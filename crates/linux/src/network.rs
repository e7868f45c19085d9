//! The sandbox's own addresses, and connections that stay pending until its guest completes them.

use std::{
    io, mem,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use rustix::{
    fs::{OFlags, fcntl_getfl, fcntl_setfl},
    io::Errno,
    net::{self, AddressFamily, SocketFlags, SocketType, sockopt},
    process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open},
};

use crate::{Step, sys::checked};

/// The sandbox's address. The rest of its range, which is set aside for benchmarks and routed
/// nowhere, stands in for names.
pub const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
pub const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 254, 0, 0);

/// Brings up the loopback interface, with the range of [`OWN_ADDRESS`] on it.
pub(crate) fn raise_loopback() -> io::Result<()> {
    let socket = open(Ipv4Addr::LOCALHOST.into(), SocketType::DGRAM)?;
    let set = |call, name: &[u8], fill: &dyn Fn(&mut libc::ifreq)| {
        // SAFETY: all zeroes is a valid `ifreq`.
        let mut request: libc::ifreq = unsafe { mem::zeroed() };
        request.ifr_name.iter_mut().zip(name).for_each(|(to, from)| *to = *from as libc::c_char);
        fill(&mut request);
        // SAFETY: each of the calls below reads one `ifreq`.
        checked(unsafe { libc::ioctl(socket.as_raw_fd(), call, &raw const request) }).map(drop)
    };
    let up = i16::try_from(libc::IFF_UP).expect("a low bit");
    set(libc::SIOCSIFFLAGS, b"lo", &|request| request.ifr_ifru.ifru_flags = up)?;
    for (call, address) in [(libc::SIOCSIFADDR, OWN_ADDRESS), (libc::SIOCSIFNETMASK, NETMASK)] {
        // As a `sockaddr_in`: two bytes of port come first.
        let mut sa_data = [0; 14];
        sa_data[2..6].copy_from_slice(&address.octets().map(|byte| byte as libc::c_char));
        let address = libc::sockaddr { sa_family: AddressFamily::INET.as_raw(), sa_data };
        set(call, b"lo:0", &|request| request.ifr_ifru.ifru_addr = address)?;
    }
    Ok(())
}

/// Reads a `sockaddr_in` or `sockaddr_in6`.
pub fn parse_address(bytes: &[u8]) -> Option<SocketAddr> {
    let family = AddressFamily::from_raw(u16::from_ne_bytes(*bytes.first_chunk()?));
    let address = match family {
        AddressFamily::INET => IpAddr::from(*bytes.get(4..)?.first_chunk::<4>()?),
        AddressFamily::INET6 => IpAddr::from(*bytes.get(8..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some(SocketAddr::new(address, u16::from_be_bytes([bytes[2], bytes[3]])))
}

/// Starts to connect another process's socket, without waiting even if it is a blocking one.
/// Returns whether it is.
pub fn begin_connect(socket: impl AsFd, address: SocketAddr) -> Result<bool, Errno> {
    let flags = fcntl_getfl(&socket)?;
    fcntl_setfl(&socket, flags | OFlags::NONBLOCK)?;
    let begun = net::connect(&socket, &address);
    fcntl_setfl(&socket, flags)?;
    match begun {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(!flags.contains(OFlags::NONBLOCK)),
        Err(error) => Err(error),
    }
}

/// A listener that ignores every packet, so that a connection to it neither succeeds nor fails.
/// Once it is dropped, the client's next attempt, a second or so later, is refused.
pub struct Berth {
    _listener: OwnedFd,
    pub address: SocketAddr,
}

impl Berth {
    pub fn open(address: IpAddr) -> Result<Self, Errno> {
        let listener = sharing(SocketAddr::new(address, 0))?;
        // Packets start with 64 hops to live. A socket filter would take a capability.
        let (level, option) = match address {
            IpAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_MINTTL),
            IpAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_MINHOPCOUNT),
        };
        let (socket, least) = (listener.as_raw_fd(), 255i32);
        // SAFETY: the kernel only reads the four bytes of `least`.
        checked(unsafe { libc::setsockopt(socket, level, option, (&raw const least).cast(), 4) })
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
        net::listen(&listener, 0)?;
        Ok(Self { address: net::getsockname(&listener)?.try_into()?, _listener: listener })
    }

    /// A socket at the same address. Connecting it to a waiting client completes both at once: TCP
    /// calls that a simultaneous open.
    pub fn counterpart(&self) -> io::Result<OwnedFd> {
        Ok(sharing(self.address)?)
    }
}

/// Tries what a guest needs of the kernel to take over a connection.
pub fn probe() -> crate::Result<()> {
    let own = pidfd_open(getpid(), PidfdFlags::empty()).step(|| "call pidfd_open")?;
    pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty()).step(|| "call pidfd_getfd")?;
    Ok(())
}

/// Keeps every process from listening on `port`, for as long as the sockets are open.
pub fn reserve(port: u16) -> io::Result<Vec<OwnedFd>> {
    let mut sockets = vec![open(Ipv4Addr::UNSPECIFIED.into(), SocketType::STREAM)?];
    net::bind(&sockets[0], &SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), port))?;
    // A kernel can lack IPv6.
    if let Ok(socket) = open(Ipv6Addr::UNSPECIFIED.into(), SocketType::STREAM) {
        sockopt::set_ipv6_v6only(&socket, true)?;
        net::bind(&socket, &SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), port))?;
        sockets.push(socket);
    }
    Ok(sockets)
}

fn sharing(address: SocketAddr) -> Result<OwnedFd, Errno> {
    let socket = open(address.ip(), SocketType::STREAM)?;
    sockopt::set_socket_reuseport(&socket, true)?;
    net::bind(&socket, &address)?;
    Ok(socket)
}

fn open(like: IpAddr, kind: SocketType) -> Result<OwnedFd, Errno> {
    let family = if like.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}
