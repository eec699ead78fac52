//! The breakpoints that were put into modules as they loaded, and whether those are all that the client needs.
//!
//! One cannot be changed or taken out. So it serves only while the client asks for the same, and is harmless otherwise.

use std::collections::{BTreeMap, BTreeSet};

use cuda_code::rewrite::{Breakpoint, Condition, Switchboard};

use super::conditions::{Conditions, Terms};
use crate::inspect::filters::filter_for;
use crate::modules::code::Code;
use crate::modules::loaded::Modules;

/// Each keeps an image for good, and an autotuner can load thousands.
const MOST_KERNEL_BREAKPOINTS: usize = Switchboard::STORES as usize;

#[derive(Debug, Clone)]
struct Known {
    /// Its stable address.
    address: u64,
    /// The conditions that its filter was made from. There are none if it lets every warp pass.
    terms: Option<Terms>,
}

#[derive(Debug, Default, Clone)]
pub(crate) struct KernelBreakpoints {
    /// A breakpoint's number is its index.
    known: Vec<Known>,
    /// For each image that was seen as it loaded, the numbers of the breakpoints that all its copies have.
    in_every_copy: BTreeMap<usize, BTreeSet<u32>>,
    /// The images that have had their preview, and wait for the client's breakpoints before they are loaded.
    waiting: BTreeSet<usize>,
}

impl KernelBreakpoints {
    /// The breakpoint to put in at a requested address, if it can have one.
    pub fn plan(&mut self, code: &Code, conditions: &Conditions, modules: &Modules) -> Option<Breakpoint> {
        let (address, section) = (code.address(), code.image.cubin.section_at(code.offset)?);
        // The driver cannot find the callers of a warp that is in a trampoline.
        code.function().filter(|function| function.is_kernel)?;
        let (own, forwarded) = (conditions.own_at(modules, address), conditions.forwarded_at(address));
        // The test uses registers that no variable is in, and a condition may name one of those.
        if own.iter().chain(forwarded).any(|text| text.to_string().contains('$')) {
            return None;
        }
        let of_client =
            (!forwarded.is_empty()).then(|| Condition::any(forwarded.iter().map(|text| filter_for(code, text))));
        let condition = Condition::all(own.iter().map(|text| filter_for(code, text)).chain(of_client));
        let terms = (condition != Condition::ALWAYS).then(|| conditions.terms(modules, address));
        let same = self.known.iter().position(|known| known.address == address && known.terms == terms);
        let number = same.unwrap_or(self.known.len());
        if same.is_none() {
            (number < MOST_KERNEL_BREAKPOINTS).then(|| self.known.push(Known { address, terms }))?;
        }
        let offset = code.offset - section.range.start;
        let shown = code.image.cubin.shown_registers(section.index, &[offset])[0];
        Some(Breakpoint { number: number as u32, section: section.index, offset, condition, shown })
    }

    pub fn note_preview(&mut self, image: usize) {
        self.waiting.insert(image);
    }

    /// Notes that a copy of an image is being loaded with these breakpoints.
    pub fn note_load(&mut self, image: usize, numbers: BTreeSet<u32>, modules: &Modules) {
        self.waiting.remove(&image);
        self.in_every_copy.retain(|&number, _| modules.images().get(number).is_some());
        self.in_every_copy.entry(image).and_modify(|all| *all = &*all & &numbers).or_insert(numbers);
    }

    /// The numbers and addresses of those that stop every warp which a breakpoint at one of `addresses` is to stop.
    pub fn serving(&self, addresses: &BTreeSet<u64>, conditions: &Conditions, modules: &Modules) -> BTreeMap<u32, u64> {
        let serves = |known: &Known| {
            addresses.contains(&known.address)
                && known.terms.as_ref().is_none_or(|terms| *terms == conditions.terms(modules, known.address))
        };
        (0..)
            .zip(&self.known)
            .filter(|(_, known)| serves(known))
            .map(|(number, known)| (number, known.address))
            .collect()
    }

    pub fn address_of(&self, number: u32) -> Option<u64> {
        Some(self.known.get(number as usize)?.address)
    }

    pub fn has_filter(&self, number: u32) -> bool {
        self.known.get(number as usize).is_some_and(|known| known.terms.is_some())
    }

    /// Whether each loaded copy of the code at `address` has one of `serving`, given that every load was seen.
    pub fn covers(&self, address: u64, serving: &BTreeMap<u32, u64>, modules: &Modules) -> bool {
        modules.code(address).is_some_and(|code| match self.in_every_copy.get(&code.number) {
            Some(numbers) => numbers.iter().any(|number| serving.get(number) == Some(&address)),
            // Other images were made for modules that had been loaded already.
            None => self.waiting.contains(&code.number) || modules.images().is_permanent(code.number),
        })
    }
}
