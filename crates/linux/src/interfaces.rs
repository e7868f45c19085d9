//! The addresses by which other machines know this one.

use std::{
    io,
    net::{IpAddr, Ipv4Addr},
    ptr,
};

use crate::sys::checked;

/// Those of every network interface but the loopback.
pub fn addresses() -> io::Result<Vec<IpAddr>> {
    let mut list = ptr::null_mut();
    // SAFETY: the call writes one pointer, and does not keep the one that it is given.
    checked(unsafe { libc::getifaddrs(&raw mut list) })?;
    let (mut found, mut next) = (Vec::new(), list);
    // SAFETY: each link is null or leads to an entry, which lives until the list is freed.
    while let Some(entry) = unsafe { next.as_ref() } {
        if entry.ifa_flags & libc::IFF_LOOPBACK.cast_unsigned() == 0 {
            // SAFETY: an entry's address is null, or whole and of the family that it names.
            found.extend(unsafe { read(entry.ifa_addr) });
        }
        next = entry.ifa_next;
    }
    // SAFETY: `getifaddrs` made the list, and nothing refers to it any more.
    unsafe { libc::freeifaddrs(list) };
    Ok(found)
}

/// # Safety
///
/// `address` is null, or leads to a whole socket address of the family that it names.
unsafe fn read(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the family tells which type is there, as the caller promises.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                let v4 = address.cast::<libc::sockaddr_in>().read_unaligned();
                Some(Ipv4Addr::from(u32::from_be(v4.sin_addr.s_addr)).into())
            }
            libc::AF_INET6 => {
                Some(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}
