//! The check before each store, which holds a warp that is about to write to watched memory.
//!
//! The watched range is on the [`Switchboard`], so it can be chosen long after the module has loaded. A warp first compares
//! the lower words of its addresses with the copy in its cache. If one fits, it compares whole addresses with what the host
//! has now. If one still fits, it calls for a debugger as at a breakpoint, and then traps once more to be seen.

use std::collections::HashMap;

use bytes::Bytes;
use object::LittleEndian as LE;

use super::addresses::{address_registers, address_terms, is_far};
use super::parallel::map_in_parallel;
use super::routine::{fails, holds};
use super::site::{LEAF_STACK, Needs, Site};
use super::stack::stack_start;
use crate::cubin::Cubin;
use crate::ids::SectionIndex;
use crate::rewrite::code::Code;
use crate::rewrite::error::{Error, Result};
use crate::rewrite::landmarks::StoreCheck;
use crate::rewrite::liveness::Liveness;
use crate::rewrite::movable::Movable;
use crate::rewrite::rewriter::Rewriter;
use crate::rewrite::signature::Signature;
use crate::rewrite::spare_registers::{count_needed, unused_registers};
use crate::rewrite::switches::{SwitchWriter, Switchboard};
use crate::rewrite::trampoline::Patch;
use crate::sass::encode_data::{Join, Order, RZ, Scope};
use crate::sass::logic::Side;
use crate::sass::{Access, Effect, Registers};

/// What is to be done to a section.
#[derive(Default)]
struct Additions {
    patches: Vec<Patch>,
    /// The count of registers that they need.
    registers: u32,
    uses_stack: bool,
}

/// Adds the checks to every section.
pub(in crate::rewrite) fn add(
    rewriter: &mut Rewriter,
    signatures: &HashMap<SectionIndex, Signature>,
    board: Switchboard,
) -> Result<()> {
    let image = rewriter.image();
    let has_variables = image.sections.section_by_name(LE, b".nv_debug_info_reg_sass").is_some();
    let described = has_variables.then(|| Cubin::parse(Bytes::copy_from_slice(image.data))).transpose()?;
    let sections = if rewriter.refusal().is_none() { rewriter.code().to_vec() } else { Vec::new() };
    let all =
        map_in_parallel(&sections, |&code| additions(code, signatures.get(&code.index), described.as_ref(), board));
    // Any kernel may call a function that has a section of its own.
    let is_for_callee =
        sections.iter().zip(&all).any(|(code, own)| own.uses_stack && !signatures.contains_key(&code.index));
    for (code, Additions { patches, registers, uses_stack }) in sections.into_iter().zip(all) {
        for patch in patches {
            rewriter.add(code.index, patch).map_err(|_| Error::Layout("a check cannot be placed"))?;
        }
        let Some(kernel) = signatures.get(&code.index) else { continue };
        rewriter.need_registers(code.index, kernel.registers, registers);
        if uses_stack || is_for_callee {
            rewriter.need_stack(code.index, kernel.stack, LEAF_STACK);
        }
    }
    Ok(())
}

/// `described` is the section's cubin, if that has variables. Only a kernel has a signature.
fn additions(code: Code, signature: Option<&Signature>, described: Option<&Cubin>, board: Switchboard) -> Additions {
    let movable = Movable::new(code);
    let accesses = code.instructions().filter_map(|(offset, found)| Some((offset, found, found.access()?)));
    let stores = accesses.filter(|&(_, _, access)| access.effect != Effect::Load && is_far(access));
    let stores = Vec::from_iter(stores.filter(|&(offset, ..)| movable.check(offset).is_ok()));
    if stores.is_empty() {
        return Additions::default();
    }
    let (liveness, offsets) = (Liveness::of(code), Vec::from_iter(stores.iter().map(|store| store.0)));
    let unused = signature.map_or(Registers::NONE, |own| unused_registers(code, own.registers));
    let shown = described.map_or(vec![Registers::NONE; offsets.len()], |own| own.shown_registers(code.index, &offsets));
    let (mut all, (stack_from, stack_patch)) = (Additions::default(), stack_start(code, signature.is_some()));
    for ((offset, instruction, access), shown) in stores.into_iter().zip(shown) {
        let operands = address_registers(access);
        let needs = Needs { registers: 2, has_pair: true, is_leaf: true, operands, ..Needs::default() };
        let site = Site::new(code, offset, instruction, (liveness.idle_before(offset) | unused) & !shown, needs);
        if !site.uses_stack() || stack_from.is_some_and(|start| start <= offset) {
            all.uses_stack |= site.uses_stack();
            let patch = check(site, access, board);
            all.registers = all.registers.max(count_needed(&patch.before, unused));
            all.patches.push(patch);
        }
    }
    all.patches.extend(stack_patch.filter(|_| all.uses_stack));
    all
}

fn check(site: Site, access: Access, board: Switchboard) -> Patch {
    let ([fits, other], pair, encoder) = (site.predicates, site.registers[0], site.encoder);
    let writer = SwitchWriter { board, encoder, pair, predicate: other };
    let [with_count, whole] = Switchboard::range_offsets(access.size);
    let compare_lower_words = |site: &mut Site, scope| {
        writer.load(&mut site.assembler, with_count, 2, scope);
        address_terms(access).for_each(|[low, _]| site.push(encoder.add(pair, pair, low)));
        let lanes = Join::And(site.instruction.guard());
        site.push(encoder.compare(fits, pair, Order::Less, Side::register(pair + 1), lanes));
    };
    let decide = |site: &mut Site| {
        site.push(StoreCheck::mark(encoder));
        compare_lower_words(site, Scope::System);
        writer.load(&mut site.assembler, whole, 2, Scope::System);
        for [low, high] in address_terms(access) {
            site.push(encoder.add(pair, pair, low).with_carry_out(other));
            site.push(encoder.add(pair + 1, pair + 1, high).with_carry_in(other));
        }
        site.push(encoder.compare(fits, pair + 1, Order::Equal, Side::ZERO, Join::And(holds(fits))));
        site.push(encoder.vote(RZ, other, holds(fits)));
        site.assembler.branch_if(fails(other), site.resume);
        let answered = site.assembler.label();
        writer.call_debugger(&mut site.assembler, Switchboard::STORES, answered);
        site.assembler.place(answered);
        site.push(encoder.trap());
    };
    site.with_test(false, |site| compare_lower_words(site, Scope::Block), decide)
}
