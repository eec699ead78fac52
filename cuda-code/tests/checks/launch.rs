//! Launches a kernel of `checked.cu` on the model, as the library in a program would.

use std::mem::offset_of;

use check_layout::parameter::{Allocation, Header, Plan, Source};
use check_layout::record::Record;
use cuda_code::cubin::{Cubin, static_shared_size};
use cuda_code::ids::SectionIndex;
use cuda_code::rewrite::{CheckedKernel, Checks, Request, SecondForm, add_checks};

use crate::processor::{Block, Memory, STACK_TOP};
use crate::samples;

pub const ARCHITECTURES: [u32; 4] = [80, 90, 100, 120];
/// The first allocation ends just below a multiple of 4 GiB, so that addresses carry into their upper words.
const FIRST: u64 = 0x7f00_ffff_fe00;
const STATE: u64 = 1 << 40;
const LOG: u64 = 2 << 40;
const TABLE: u64 = 3 << 40;
const SHADOW: u64 = 4 << 40;

#[derive(Clone, Default)]
pub struct Launch {
    name: &'static str,
    threads: u32,
    arguments: Vec<u8>,
    allocations: Vec<(Allocation, Vec<u8>)>,
    keeps_going: bool,
}

pub struct Outcome {
    pub has_trapped: bool,
    pub records: Vec<Record>,
    pub contents: Vec<Vec<u8>>,
}

/// The address of an allocation, by its position.
pub fn address(position: usize) -> u64 {
    FIRST + 4096 * position as u64
}

fn words_of(allocation: Allocation) -> Vec<u8> {
    let Allocation { start, end, made, freed } = allocation;
    [start, end, u64::from(freed) << 32 | u64::from(made)].map(u64::to_le_bytes).concat()
}

impl std::fmt::Display for Launch {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.name)
    }
}

impl Launch {
    pub fn of(name: &'static str, threads: u32) -> Self {
        Self { name, threads, ..Self::default() }
    }

    pub fn allocate(mut self, contents: impl IntoIterator<Item = u32>) -> Self {
        let bytes = Vec::from_iter(contents.into_iter().flat_map(u32::to_le_bytes));
        let position = self.allocations.len();
        self.allocations
            .push((Allocation::new(address(position), bytes.len() as u64, Source::Device, 1 + position as u32), bytes));
        self
    }

    /// Allocates, and passes the address.
    pub fn array(mut self, contents: impl IntoIterator<Item = u32>) -> Self {
        self.arguments.extend(address(self.allocations.len()).to_le_bytes());
        self.allocate(contents)
    }

    pub fn number(mut self, bits: u32) -> Self {
        self.arguments.extend(bits.to_le_bytes());
        self
    }

    pub fn free(mut self, position: usize) -> Self {
        self.allocations[position].0.freed = 9;
        self
    }

    pub fn keep_going(self) -> Self {
        Self { keeps_going: true, ..self }
    }

    fn resolve(&self, offsets: &[u32]) -> Option<Allocation> {
        let words =
            offsets.iter().map(|&offset| u64::from_le_bytes(*self.arguments[offset as usize..].first_chunk().unwrap()));
        let found = words.filter_map(|word| self.allocations.iter().map(|own| own.0).find(|own| own.start == word));
        found.reduce(|one, other| Allocation::new(one.start, other.end - one.start, Source::Several, 0))
    }

    fn fill_parameter(&self, kernel: &CheckedKernel, shared_size: u32, constants: &mut Memory, global: &mut Memory) {
        let (Some((base, _)), plan) = (kernel.parameter, &kernel.plan) else { return };
        let mut put = |offset: usize, bytes: &[u8]| constants.write(u64::from(base) + offset as u64, bytes);
        let pointers =
            [offset_of!(Header, state), offset_of!(Header, log), offset_of!(Header, table), offset_of!(Header, shadow)];
        pointers
            .into_iter()
            .zip([STATE, LOG, TABLE, SHADOW])
            .for_each(|(offset, value)| put(offset, &value.to_le_bytes()));
        let shared_end = plan.shared_start + shared_size;
        let numbers = [
            (offset_of!(Header, table_length), 1 + self.allocations.len() as u32),
            (offset_of!(Header, origin), 77),
            (offset_of!(Header, key_mask), if self.keeps_going { u32::MAX } else { 0 }),
            (offset_of!(Header, shared_end), shared_end),
            (offset_of!(Header, launch), 1),
            (offset_of!(Header, grid), 2),
            (offset_of!(Header, block), self.threads),
            (offset_of!(Header, shadow_factor), 1 << 20),
        ];
        numbers.into_iter().for_each(|(offset, value)| put(offset, &value.to_le_bytes()));
        let found = Vec::from_iter(plan.pointers.iter().map(|pointer| self.resolve(&pointer.added)));
        for (index, own) in found.iter().enumerate() {
            put(Plan::allocation_offset(index) as usize, &words_of(own.unwrap_or(Allocation::EVERYTHING)));
        }
        for (index, span) in plan.spans.iter().enumerate() {
            let filter =
                span.pointer.map_or(span.shared_filter(shared_end), |pointer| span.filter(found[pointer as usize]));
            put(plan.filter_offset(index) as usize, &[filter.low, filter.high].map(u64::to_le_bytes).concat());
        }
        for (&(own, _), at) in self.allocations.iter().zip((TABLE + 40..).step_by(40)) {
            let range = [if own.freed == 0 { own.end } else { own.start }, own.start + 4000];
            global.write(at, &[range.map(u64::to_le_bytes).concat(), words_of(own)].concat());
        }
    }

    pub fn run(&self, architecture: u32, checks: Checks) -> Outcome {
        let (original, is_wanted) = (samples::cubin("checked", architecture), &|name: &str| name == self.name);
        let request =
            Request { checks, module: 5, second_form: SecondForm::Ignore, is_wanted, earlier_plan: &|_, _| None };
        let checked = add_checks(&original, &request).unwrap();
        let kernel = checked.kernels.iter().find(|kernel| kernel.name == self.name).unwrap();
        assert_eq!(kernel.tally.gaps().count(), 0);
        let (mut constants, mut global) = (Memory::default(), Memory::default());
        let shared_size =
            (static_shared_size(&original, self.name).unwrap() as u32).saturating_sub(kernel.plan.shared_start);
        self.fill_parameter(kernel, shared_size, &mut constants, &mut global);
        self.run_image(architecture, checked.rewritten.image.unwrap(), kernel.section, constants, &mut global)
    }

    /// Runs the block with the index 1.
    pub fn run_image(
        &self,
        architecture: u32,
        image: Vec<u8>,
        section: SectionIndex,
        mut constants: Memory,
        global: &mut Memory,
    ) -> Outcome {
        let cubin = Cubin::parse(image.into()).unwrap();
        let (block_size, stack, parameters) = match architecture {
            80 => (0, 0x28, 0x160),
            90 => (0, 0x28, 0x210),
            _ => (0x360, 0x37c, 0x380),
        };
        constants.write(block_size, &self.threads.to_le_bytes());
        constants.write(stack, &STACK_TOP.to_le_bytes());
        constants.write(parameters, &self.arguments);
        self.allocations.iter().for_each(|(own, bytes)| global.write(own.start, bytes));

        let start = cubin.section(section).unwrap().range.start;
        let code = &|offset| cubin.instruction(start + offset).unwrap();
        let has_trapped = Block { code, constants: &constants, global, index: 1, threads: self.threads }.run();
        let record = |at| Record::from_bytes(&global.read(at, size_of::<Record>()).try_into().unwrap());
        let records = (LOG..).step_by(size_of::<Record>()).map(record).take_while(|own| own.kind().is_some()).collect();
        let contents = self.allocations.iter().map(|(own, bytes)| global.read(own.start, bytes.len())).collect();
        Outcome { has_trapped, records, contents }
    }
}
