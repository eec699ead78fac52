//! The breakpoints that the driver has been given, and which of them went away with their code.

use std::collections::BTreeSet;

use cuda_code::ids::DeviceAddress;

use crate::error::Result;

#[derive(Debug, Default)]
pub(super) struct DriverBreakpoints {
    set: BTreeSet<DeviceAddress>,
    /// Those of `set` whose code may have been unloaded. The driver may refuse to remove these.
    unloaded: BTreeSet<DeviceAddress>,
}

impl DriverBreakpoints {
    pub fn contains(&self, place: DeviceAddress) -> bool {
        self.set.contains(&place)
    }

    pub fn note_unload(&mut self, is_unloaded: impl Fn(DeviceAddress) -> bool) {
        self.unloaded.extend(self.set.iter().copied().filter(|&place| is_unloaded(place)));
    }

    /// Makes `wanted` the only breakpoints, by way of the driver's calls `add` and `remove`.
    ///
    /// A removal that fails is reported after the rest of the work is done. It is not tried again, or one such
    /// breakpoint would make every later resume fail.
    pub fn replace(
        &mut self,
        wanted: &BTreeSet<DeviceAddress>,
        mut add: impl FnMut(DeviceAddress) -> Result<()>,
        mut remove: impl FnMut(DeviceAddress) -> Result<()>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        for place in &self.set - wanted {
            let removal = remove(place);
            self.set.remove(&place);
            if !self.unloaded.remove(&place) {
                outcome = outcome.and(removal);
            }
        }
        for place in wanted - &self.set {
            add(place)?;
            self.set.insert(place);
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    fn places(addresses: &[u64]) -> BTreeSet<DeviceAddress> {
        addresses.iter().map(|&address| DeviceAddress { device: 0, address }).collect()
    }

    fn refuse(_: DeviceAddress) -> Result<()> {
        Err(Error::Driver { call: "unsetBreakpoint".into(), code: 8 })
    }

    #[test]
    fn a_failed_removal_is_an_error_unless_the_code_was_unloaded() {
        let mut breakpoints = DriverBreakpoints::default();
        breakpoints.replace(&places(&[0x10, 0x20]), |_| Ok(()), refuse).unwrap();
        breakpoints.note_unload(|place| place.address == 0x10);
        assert_eq!(breakpoints.replace(&places(&[0x20]), |_| Ok(()), refuse), Ok(()));

        let outcome = breakpoints.replace(&places(&[0x30]), |_| Ok(()), refuse);
        assert_eq!(outcome, Err(Error::Driver { call: "unsetBreakpoint".into(), code: 8 }));
        assert_eq!(breakpoints.set, places(&[0x30]));
    }
}
