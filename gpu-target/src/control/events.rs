//! Acting on the events of the devices.

use super::own_breakpoints::OwnBreakpoints;
use super::watches::Watches;
use crate::device::types::Event;
use crate::error::Result;
use crate::state::machine::Machine;

/// An event that matters to whoever connects and disconnects the driver.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Notice {
    Attached,
    Detached,
}

/// Takes in the events so far. The program waits at them until they are acknowledged.
pub(crate) fn take_events(machine: &mut Machine, own: &mut OwnBreakpoints, watches: &Watches) -> Result<Vec<Notice>> {
    let mut notices = Vec::new();
    for event in machine.source().events()? {
        match event {
            Event::ModuleLoaded(module, outline) => machine.source().load_module(module, outline),
            Event::CodePlaced(module, sections) => machine.source().place_code(module, sections),
            Event::ModuleUnloaded(module) => {
                // This is the last chance to see what the program's last launch did.
                if watches.is_watching() {
                    machine.halt()?;
                }
                machine.unload_module(module);
                own.forget_retired(machine.modules());
            }
            Event::Halted => machine.halt()?,
            Event::Attached => notices.push(Notice::Attached),
            Event::Detached => notices.push(Notice::Detached),
        }
    }
    Ok(notices)
}
