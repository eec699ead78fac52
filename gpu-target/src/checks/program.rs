//! What is known of one checked process. It is kept apart from the device, so it can be read when the process is gone.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use check_layout::parameter::{Allocation, Plan};
use check_layout::record::{Kind, MOST_CONTEXTS, RECORDS_PER_CONTEXT, Record};
use cuda_code::ids::SectionIndex;
use cuda_code::rewrite::{CheckedKernel, stored_format};
use cuda_code::sass::Format;

use super::places::{Logged, Origins};
use super::{bounds, nan, races};
use crate::cubin::Cubin;
use crate::findings::{AllocationFacts, CheckFinding, Frame};
use crate::modules::image::Image;
use crate::modules::triton_cache::TritonCache;
use crate::view::shadow::Dialect;

const RECORD_SIZE: usize = size_of::<Record>();

#[derive(Debug)]
struct Module {
    /// Where in the file of cubins it is, as it was compiled.
    range: Range<u64>,
    /// Where in constant bank 0 each kernel has the allocations that its parameters point into, and how many.
    inputs: HashMap<SectionIndex, (u32, u32)>,
    image: Option<Rc<Image>>,
}

#[derive(Debug)]
struct State {
    log: File,
    /// A framework loads hundreds of megabytes of code, which only a finding makes worth reading again.
    cubins: File,
    modules: Vec<Module>,
    origins: Origins,
    /// The findings so far, by the positions of their records.
    explained: HashMap<usize, Option<CheckFinding>>,
    stops: bool,
}

/// The log of a process's findings, with its modules and call stacks. A clone shares them.
#[derive(Debug, Clone)]
pub struct CheckedProgram(Rc<RefCell<State>>);

/// Where to look for a value that was not finite before a kernel started.
pub(crate) struct Inputs {
    /// The offset in constant bank 0 of a list of allocations, and its length.
    pub list: (u32, u32),
    pub stored: Format,
    pub store_address: u64,
}

impl State {
    fn records(&self) -> io::Result<Vec<(usize, Record)>> {
        let mut all = Vec::new();
        for first in (0..MOST_CONTEXTS).map(|part| part * RECORDS_PER_CONTEXT) {
            let read = |count: usize| {
                let mut bytes = vec![0; count * RECORD_SIZE];
                self.log.read_exact_at(&mut bytes, (first * RECORD_SIZE) as u64)?;
                let records = (first..).zip(bytes.as_chunks().0.iter().map(Record::from_bytes));
                io::Result::Ok(Vec::from_iter(records.filter(|(_, record)| record.kind().is_some())))
            };
            // The first records may be unfinished, where a fault has ended their warps.
            if !read(8)?.is_empty() {
                all.extend(read(RECORDS_PER_CONTEXT)?);
            }
        }
        Ok(all)
    }

    fn image(&mut self, module: u32) -> Option<Rc<Image>> {
        let module = self.modules.get_mut(module as usize)?;
        if module.image.is_none() {
            let mut bytes = vec![0; (module.range.end - module.range.start) as usize];
            self.cubins.read_exact_at(&mut bytes, module.range.start).ok()?;
            let mut cubin = Cubin::parse(bytes).ok()?;
            TritonCache::default().describe(&mut cubin.0, |_| None, Vec::new);
            module.image = Some(Image::new(cubin, 0, Dialect::default()).ok()?.into());
        }
        module.image.clone()
    }

    fn explain(&mut self, position: usize, record: &Record) -> Option<CheckFinding> {
        if !self.explained.contains_key(&position) {
            let finding = self.image(record.module).and_then(|image| {
                let logged = Logged { record, image: &image, origins: &self.origins };
                match record.kind()? {
                    Kind::Nan => nan::explain(&logged),
                    Kind::Race => races::explain(&logged),
                    kind => bounds::explain(&logged, kind),
                }
            });
            self.explained.insert(position, finding);
        }
        self.explained[&position].clone()
    }

    fn stopping_record(&self) -> Option<(usize, Record)> {
        self.stops.then(|| self.records().ok()?.into_iter().next())?
    }
}

impl CheckedProgram {
    /// With `stops`, a finding stops its kernel.
    pub fn new(log: File, stops: bool) -> io::Result<Self> {
        let (modules, origins, explained) = Default::default();
        Ok(Self(RefCell::new(State { log, cubins: tempfile::tempfile()?, modules, origins, explained, stops }).into()))
    }

    /// The number that the next module will get.
    pub fn next_module(&self) -> u32 {
        self.0.borrow().modules.len() as u32
    }

    /// Keeps a cubin, as it was before these kernels got their checks.
    pub fn add_module(&self, cubin: &[u8], kernels: &[CheckedKernel]) -> io::Result<()> {
        let state = &mut *self.0.borrow_mut();
        let start = state.modules.last().map_or(0, |last| last.range.end);
        state.cubins.write_all_at(cubin, start)?;
        let inputs = kernels.iter().filter(|kernel| kernel.plan.inputs > 0).filter_map(|kernel| {
            let offset = kernel.parameter?.0 + Plan::allocation_offset(kernel.plan.pointers.len());
            Some((kernel.section, (offset, kernel.plan.inputs)))
        });
        state.modules.push(Module { range: start..start + cubin.len() as u64, inputs: inputs.collect(), image: None });
        Ok(())
    }

    /// Keeps a call stack that starts at the user's own innermost frame.
    pub fn add_origin(&self, number: u32, stack: Vec<Frame>) {
        self.0.borrow_mut().origins.insert(number, stack);
    }

    /// The findings in the order in which they were logged, and a line for each way in which that list is not whole.
    pub fn findings(&self) -> (Vec<CheckFinding>, Vec<String>) {
        let state = &mut *self.0.borrow_mut();
        let records = match state.records() {
            Ok(records) => records,
            Err(error) => return (Vec::new(), vec![format!("the log of findings cannot be read: {error}")]),
        };
        let findings = Vec::from_iter(records.iter().filter_map(|(position, record)| state.explain(*position, record)));
        let is_full = records.iter().any(|(position, _)| (position + 1) % RECORDS_PER_CONTEXT == 0);
        let lost = Some(records.len() - findings.len()).filter(|&lost| lost > 0);
        let lost = lost.map(|lost| format!("{lost} of the findings could not be traced to their instructions"));
        let full = is_full.then(|| format!("only the first {RECORDS_PER_CONTEXT} findings were kept"));
        (findings, lost.into_iter().chain(full).collect())
    }

    /// The finding at which a warp has trapped.
    pub(crate) fn stopping_finding(&self) -> Option<CheckFinding> {
        let state = &mut *self.0.borrow_mut();
        let (position, record) = state.stopping_record()?;
        state.explain(position, &record)
    }

    /// Replaces that finding by one with what only the stopped kernel could show.
    pub(crate) fn revise_stopping_finding(&self, finding: CheckFinding) {
        let state = &mut *self.0.borrow_mut();
        state.explained.extend(state.stopping_record().map(|(position, _)| (position, Some(finding))));
    }

    /// Returns `None` unless that finding is a NaN or an infinity.
    pub(crate) fn inputs_of_stopping_finding(&self) -> Option<Inputs> {
        let state = self.0.borrow();
        let (_, record) = state.stopping_record().filter(|(_, record)| record.kind() == Some(Kind::Nan))?;
        let list = *state.modules.get(record.module as usize)?.inputs.get(&SectionIndex(record.section))?;
        Some(Inputs { list, stored: stored_format(record.site), store_address: record.address })
    }

    pub(crate) fn describe(&self, allocation: Allocation) -> AllocationFacts {
        self.0.borrow().origins.describe(allocation)
    }
}
