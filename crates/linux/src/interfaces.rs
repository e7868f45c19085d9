//! The addresses by which other machines know this one, and the networks that it is on.

use std::{
    io,
    net::{IpAddr, Ipv4Addr},
    ptr,
};

use crate::sys::checked;

/// Those of every network interface but the loopback, each with the length of its network's prefix.
pub fn addresses() -> io::Result<Vec<(IpAddr, u8)>> {
    let mut list = ptr::null_mut();
    // SAFETY: the call writes one pointer, and does not keep the one that it is given.
    checked(unsafe { libc::getifaddrs(&raw mut list) })?;
    let (mut found, mut next) = (Vec::new(), list);
    // SAFETY: each link is null or leads to an entry, which lives until the list is freed.
    while let Some(entry) = unsafe { next.as_ref() } {
        if entry.ifa_flags & libc::IFF_LOOPBACK.cast_unsigned() == 0 {
            // SAFETY: an entry's address and mask are null, or whole and of the family that they name.
            let (address, mask) = unsafe { (read(entry.ifa_addr), read(entry.ifa_netmask)) };
            let is_shared = entry.ifa_flags & libc::IFF_POINTOPOINT.cast_unsigned() == 0;
            let mask = mask.filter(|_| is_shared);
            found.extend(address.map(|address| (address, prefix_length(address, mask))));
        }
        next = entry.ifa_next;
    }
    // SAFETY: `getifaddrs` made the list, and nothing refers to it any more.
    unsafe { libc::freeifaddrs(list) };
    Ok(found)
}

fn prefix_length(address: IpAddr, mask: Option<IpAddr>) -> u8 {
    let given = mask.map_or(u32::MAX, |mask| match mask {
        IpAddr::V4(mask) => mask.to_bits().leading_ones(),
        IpAddr::V6(mask) => mask.to_bits().leading_ones(),
    });
    // DHCPv6 gives an address as a /128, though its neighbours share the first 64 bits. A very wide
    // mask, as some VPNs set, covers strangers' hosts too.
    let (shortest, longest) = if address.is_ipv4() { (16, 32) } else { (48, 64) };
    u8::try_from(given).map_or(longest, |given| given.clamp(shortest, longest))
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
