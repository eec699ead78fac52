//! Finding the program's own values of the registers that the check of a store has borrowed.

use cuda_code::ids::Bank;
use cuda_code::rewrite::Borrowed;
use cuda_code::sass::STACK_POINTER;

use crate::device::interface::Device;
use crate::device::types::{Slot, Space};
use crate::error::{Error, Result};

/// Corrects `values`, which are a lane's registers of one bank as the device has them.
pub(super) fn show_own_values(
    borrowed: Borrowed,
    (bank, values): (Bank, &mut [u32]),
    device: &mut dyn Device,
    (slot, lane): (Slot, u32),
) -> Result<()> {
    let lost = || Error::unavailable("a register that a check has borrowed");
    match (borrowed, bank) {
        (Borrowed::Register { index, place }, Bank::General) => {
            let address = u64::from(*values.get(STACK_POINTER as usize).ok_or_else(lost)?).wrapping_add_signed(place);
            let kept = *device.read(Space::Local(slot, lane), address, 4)?.first_chunk().ok_or_else(lost)?;
            *values.get_mut(index as usize).ok_or_else(lost)? = u32::from_le_bytes(kept);
        }
        (Borrowed::Predicates { mask, keeper }, Bank::Predicate) => {
            let kept = *device.registers(slot, lane, Bank::General)?.get(keeper as usize).ok_or_else(lost)?;
            let lent = (0..u32::BITS).zip(values).filter(|(index, _)| mask >> index & 1 == 1);
            lent.for_each(|(index, own)| *own = kept >> index & 1);
        }
        _ => {}
    }
    Ok(())
}
