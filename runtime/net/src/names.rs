//! Gives each allowed name an address of its own, so that a connection's destination tells the name.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use aio_profiles::HostName;

use crate::resolver::Name;

/// Past this many, a new name takes the address of the oldest.
const MAX_NAMES: usize = 8192;
const FIRST_V4: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
const FIRST_V6: Ipv6Addr = Ipv6Addr::new(0xfd61, 0x696f, 0, 0, 0, 0, 1, 1);

#[derive(Default)]
pub struct Names {
    places: HashMap<HostName, usize>,
    names: Vec<Arc<Name>>,
    given: usize,
}

impl Names {
    pub fn give(&mut self, name: &HostName) -> (Arc<Name>, Ipv4Addr, Ipv6Addr) {
        let place = self.places.get(name).copied().unwrap_or_else(|| {
            let (place, new) = (self.given % MAX_NAMES, Arc::new(Name::new(name.clone())));
            self.given += 1;
            match self.names.get_mut(place) {
                Some(slot) => _ = self.places.remove(&std::mem::replace(slot, new).text),
                None => self.names.push(new),
            }
            self.places.insert(name.clone(), place);
            place
        });
        let (v4, v6) = (FIRST_V4.to_bits() + place as u32, FIRST_V6.to_bits() + place as u128);
        (self.names[place].clone(), v4.into(), v6.into())
    }

    pub fn at(&self, address: IpAddr) -> Option<Arc<Name>> {
        let place = match address {
            IpAddr::V4(address) => address.to_bits().checked_sub(FIRST_V4.to_bits())?.into(),
            IpAddr::V6(address) => address.to_bits().checked_sub(FIRST_V6.to_bits())?,
        };
        self.names.get(usize::try_from(place).ok()?).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_tells_its_latest_name_and_the_table_is_bounded() {
        let (mut names, name) =
            (Names::default(), |number: usize| format!("n{number}.test").parse().unwrap());
        let (_, first, first_v6) = names.give(&name(0));
        assert_eq!(names.give(&name(0)).1, first);
        assert_eq!(names.at(first_v6.into()).unwrap().text, name(0));
        assert!(names.at(Ipv4Addr::from_bits(first.to_bits() + 1).into()).is_none());
        (1..=MAX_NAMES).for_each(|number| _ = names.give(&name(number)));
        assert_eq!(names.at(first.into()).unwrap().text, name(MAX_NAMES));
        assert_ne!(names.give(&name(0)).1, first);
        assert_eq!((names.places.len(), names.names.len()), (MAX_NAMES, MAX_NAMES));
    }
}
