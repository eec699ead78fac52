//! The text of a failed assertion, from the arguments of the call that reports it.

use cuda_code::cubin::initial_bytes;
use cuda_code::ids::Bank;
use cuda_code::sass::INSTRUCTION_SIZE;

use super::frames::{CallFrame, call_stack};
use super::memory::read_what_there_is;
use super::register_recovery::{Past, RegisterRecovery};
use crate::device::types::{Space, Warp};
use crate::modules::code::Code;
use crate::state::machine::Machine;

// The call has its arguments in these registers.
const TEXT: u32 = 4;
const FILE: u32 = 6;
const LINE: u32 = 8;

const LONGEST_TEXT: usize = 1024;

/// In a `-G` build the arguments pass through a helper, so its caller is tried too.
pub(super) fn assertion_text(machine: &mut Machine, warp: &Warp) -> Option<String> {
    let stack = call_stack(machine, CallFrame::innermost(warp, warp.leader())).ok()?;
    stack.iter().take(2).find_map(|&after| text_at(machine, warp, after.wrapping_sub(INSTRUCTION_SIZE)))
}

fn text_at(machine: &mut Machine, warp: &Warp, call: u64) -> Option<String> {
    let code = machine.code_at(warp.id.at(call))?;
    let past = Past::around(machine, warp.id.device, &code, None)?;
    let mut recovery = RegisterRecovery::new(machine, &past, warp, warp.leader());
    let [text, file] = [TEXT, FILE].map(|first| recovery.pair(code.offset, Bank::General, first));
    let line = recovery.register(code.offset, Bank::General, LINE);
    let [text, file] = [text, file].map(|address| string_at(machine, warp, &code, address?));
    Some(match file.zip(line) {
        Some((file, line)) => format!("{} ({file}:{line})", text?),
        None => text?,
    })
}

/// A light dump has no memory, but the cubin has the strings.
fn string_at(machine: &mut Machine, warp: &Warp, code: &Code, address: u64) -> Option<String> {
    let bytes = read_what_there_is(machine, Space::Global, address, LONGEST_TEXT).ok().or_else(|| {
        let relocated = machine.source().relocated_image(code.number, warp.id.device).ok()?;
        Some(initial_bytes(code.image.cubin.bytes(), &relocated, address)?.to_vec())
    })?;
    Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned())
}
