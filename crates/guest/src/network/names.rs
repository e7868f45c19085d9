//! An address for each name that was looked up, by which a connection tells the name that it is for.

use std::{
    collections::{HashMap, VecDeque},
    net::Ipv4Addr,
    rc::Rc,
};

use belljar_linux::network::{NETMASK, OWN_ADDRESS};

/// Far fewer than there are addresses, so a forgotten name's address long leads nowhere.
const MAX_NAMES: usize = 16_384;

#[derive(Default)]
pub struct Names {
    addresses: HashMap<Rc<str>, Ipv4Addr>,
    names: HashMap<Ipv4Addr, Rc<str>>,
    oldest_first: VecDeque<Ipv4Addr>,
}

pub fn is_stand_in(address: Ipv4Addr) -> bool {
    address & NETMASK == OWN_ADDRESS & NETMASK
}

impl Names {
    pub fn address_of(&mut self, name: &str) -> Ipv4Addr {
        if let Some(address) = self.addresses.get(name) {
            return *address;
        }
        let after = |address: Ipv4Addr| Ipv4Addr::from_bits(address.to_bits() + 1);
        let next = after(*self.oldest_first.back().unwrap_or(&OWN_ADDRESS));
        // The range's last address is for broadcasts.
        let address = if is_stand_in(after(next)) { next } else { after(OWN_ADDRESS) };
        if self.oldest_first.len() == MAX_NAMES {
            let forgotten = self.oldest_first.pop_front().and_then(|old| self.names.remove(&old));
            forgotten.map(|name| self.addresses.remove(&name));
        }
        let name = Rc::<str>::from(name);
        self.addresses.insert(name.clone(), address);
        self.names.insert(address, name);
        self.oldest_first.push_back(address);
        address
    }

    pub fn name_of(&self, address: Ipv4Addr) -> Option<String> {
        self.names.get(&address).map(ToString::to_string)
    }
}

#[test]
fn addresses_stay_in_range_and_never_lead_to_two_names() {
    let mut names = Names::default();
    let first = names.address_of("0");
    assert_eq!(names.address_of("0"), first);
    for number in 1..140_000 {
        let address = names.address_of(&number.to_string());
        assert!(is_stand_in(address) && address != OWN_ADDRESS);
        assert_eq!(names.name_of(address), Some(number.to_string()));
        if number == MAX_NAMES {
            assert_eq!(names.name_of(first), None);
        }
    }
    assert_eq!((names.addresses.len(), names.names.len()), (MAX_NAMES, MAX_NAMES));
}
