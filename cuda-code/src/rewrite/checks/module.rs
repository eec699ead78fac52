//! Adds checks to a whole cubin.

use std::collections::HashMap;

use check_layout::parameter::{Plan, offset_after};
use object::LittleEndian as LE;
use object::read::elf::Sym;

use super::exit::{Rewritten, finish_with_barriers};
use super::parallel::map_in_parallel;
use super::routine::{Location, STACK_NEEDED};
use super::section::{Additions, Section, Setting};
use super::tally::{Check, Gap, Tally};
use super::{bounds, nan, races};
use crate::ids::SectionIndex;
use crate::rewrite::code::Code;
use crate::rewrite::error::{Error, Result};
use crate::rewrite::flow_graph::FlowGraph;
use crate::rewrite::rewriter::{Rewriter, SecondForm};
use crate::rewrite::signature::{Extension, Signature, extend, signatures};
use crate::sass::Encoder;

/// The driver gives each thread this much stack unless the program asks for less, which the library prevents.
const DEFAULT_STACK: u32 = 1024;
/// The parameter may have to grow by this much to be told from that of another kernel with the same name.
const ROOM_TO_DIFFER: u32 = 64;

/// The checks to add.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Checks {
    pub bounds: bool,
    pub nan: bool,
    pub races: bool,
    /// The check of bounds leaves loads alone.
    pub skips_loads: bool,
}

impl Checks {
    /// Those that are chosen.
    pub fn list(self) -> impl Iterator<Item = Check> {
        let all = [(self.bounds, Check::Bounds), (self.nan, Check::Nan), (self.races, Check::Races)];
        all.into_iter().filter_map(|(is_chosen, check)| is_chosen.then_some(check))
    }
}

/// What to do to a cubin.
pub struct Request<'a> {
    /// Which checks to add.
    pub checks: Checks,
    /// The number by which a finding names the cubin.
    pub module: u32,
    /// See [`SecondForm`].
    pub second_form: SecondForm,
    /// Whether the kernel of this mangled name is to be checked.
    pub is_wanted: &'a dyn Fn(&str) -> bool,
    /// The plan of the earlier kernel, if any, that has this name and an added parameter of this size. At a launch
    /// nothing else tells two kernels apart.
    pub earlier_plan: &'a dyn Fn(&str, u32) -> Option<&'a Plan>,
}

/// One kernel of a cubin that checks were added to.
#[derive(Debug, Clone)]
pub struct CheckedKernel {
    /// Its mangled name.
    pub name: String,
    /// Its code.
    pub section: SectionIndex,
    /// Where in constant bank 0 the added parameter is, and its size. A kernel with nothing to check has none.
    pub parameter: Option<(u32, u32)>,
    /// How that parameter is filled in.
    pub plan: Plan,
    /// How much of its own section is covered.
    pub tally: Tally,
}

/// A cubin with checks, and with barriers before its exits.
#[derive(Debug, Clone)]
pub struct Checked {
    /// The image, and what the barriers cover.
    pub rewritten: Rewritten,
    /// Its kernels.
    pub kernels: Vec<CheckedKernel>,
    /// How much is covered of the functions that have sections of their own. Any kernel may call those.
    pub functions: Tally,
}

/// A section, and the reason why nothing can be added to it if there is one.
struct Job<'a> {
    code: Code<'a>,
    setting: Setting,
    checks: Checks,
    gap: Option<Gap>,
}

impl Job<'_> {
    fn run(&self) -> Additions {
        let graph = FlowGraph::of(self.code);
        let mut section = Section::new(self.code, &graph, &self.setting);
        let inputs = Plan { inputs: nan::INPUTS_LISTED, ..Plan::default() };
        if self.checks.nan && inputs.size() <= self.setting.room / 2 {
            *section.plan() = inputs;
        }
        section.plan().shared_start = bounds::shared_start(self.code.architecture);
        for check in self.checks.list() {
            match check {
                Check::Bounds => bounds::add(&mut section, self.checks.skips_loads),
                Check::Nan => nan::add(&mut section),
                Check::Races => races::add(&mut section),
            }
        }
        let additions = section.finish();
        match self.gap {
            Some(gap) => Additions { tally: additions.tally.refused(gap), ..Additions::default() },
            None => additions,
        }
    }
}

fn room_at(offset: u32, signature: &Signature) -> Option<u32> {
    signature.limit().checked_sub(offset + ROOM_TO_DIFFER).filter(|&room| room >= Plan::default().size())
}

/// A job for each code section, in order.
fn jobs<'a>(rewriter: &Rewriter<'a>, names: &HashMap<SectionIndex, String>, request: &Request) -> Result<Vec<Job<'a>>> {
    let (image, symbols) = (rewriter.image(), rewriter.image().symbols()?);
    let (signatures, name_of) = (signatures(image)?, |symbol| symbols.symbol_name(LE, symbol).unwrap_or_default());
    let launches = |name: &[u8]| {
        ["cudaLaunchDevice", "LaunchDeviceV2", "cudaCDP2Launch"]
            .iter()
            .any(|part| str::from_utf8(name).is_ok_and(|name| name.contains(part)))
    };
    let of_module = rewriter.refusal().map(Gap::Module);
    let of_module = of_module.or(symbols.iter().map(name_of).any(launches).then_some(Gap::LaunchesFromDevice));
    let mut helpers: HashMap<_, Vec<_>> = HashMap::new();
    for function in image.functions()? {
        let (name, start) = (name_of(function.symbol), function.symbol.st_value(LE));
        if name.starts_with(b"$__internal_") || name.starts_with(b"__cuda_sm") {
            helpers.entry(function.section).or_default().push(start..start.saturating_add(function.symbol.st_size(LE)));
        }
    }

    // A function that any kernel may call has to find the parameter at the same place in each.
    let has_separate_functions = rewriter.code().iter().any(|code| !names.contains_key(&code.index));
    let places = || signatures.values().map(|signature| (signature.base, offset_after(signature.size)));
    let common = places().max().filter(|&(base, offset)| {
        has_separate_functions
            && signatures.len() == names.len()
            && signatures.values().all(|signature| signature.base == base && room_at(offset, signature).is_some())
    });
    let has_lines = image.sections.section_by_name(LE, b".debug_line").is_some();
    let wants_any = names.values().any(|name| (request.is_wanted)(name));
    let job = |&code: &Code<'a>| {
        let (signature, name) = (signatures.get(&code.index).copied(), names.get(&code.index));
        let place = common.or(signature.map(|own| (own.base, offset_after(own.size))));
        let room = signature.map_or(Some(0), |own| room_at(place?.1, &own));
        let gap = match (name, signature) {
            (Some(_), None) => Some(Gap::Unusual),
            _ => place.and(room).is_none().then_some(Gap::NoRoom),
        };
        let (encoder, parameter) =
            (Encoder { architecture: code.architecture }, place.map_or(0, |(base, own)| base + own));
        let location = Location { encoder, module: request.module, section: code.index.0, parameter };
        let (room, helpers) = (room.unwrap_or(0), helpers.remove(&code.index).unwrap_or_default());
        let is_wanted = name.map_or(wants_any, |name| (request.is_wanted)(name));
        Job {
            code,
            setting: Setting { location, signature, room, has_lines, has_separate_functions, helpers },
            checks: if is_wanted { request.checks } else { Checks::default() },
            gap: of_module.or(gap),
        }
    };
    Ok(rewriter.code().iter().map(job).collect())
}

fn extension(job: &Job, name: &str, additions: &Additions, registers: u32, request: &Request) -> Option<Extension> {
    let (signature, least) = (job.setting.signature?, additions.plan.size());
    let offset = job.setting.location.parameter - signature.base;
    let mut sizes = (least..=signature.limit().checked_sub(offset)?).step_by(8);
    let size =
        sizes.find(|&size| (request.earlier_plan)(name, size).is_none_or(|earlier| *earlier == additions.plan))?;
    // Asking for more stack only where it is needed keeps the kernel from seeming to spill, to an autotuner.
    let deeper = signature.stack.saturating_add(STACK_NEEDED);
    let stack = if deeper > DEFAULT_STACK / 2 { deeper } else { signature.stack };
    let registers = signature.registers.max(additions.registers).max(registers);
    Some(Extension { section: job.code.index, signature, offset, size, registers, stack })
}

/// Adds checks to the kernels of a cubin, and a last parameter to each that has some.
pub fn add_checks(cubin: &[u8], request: &Request) -> Result<Checked> {
    let original = Rewriter::new(cubin, request.second_form)?;
    let kernels = original.kernels()?.into_iter();
    let names: HashMap<_, _> =
        kernels.map(|(section, name)| (section, String::from_utf8_lossy(name).into_owned())).collect();
    let jobs = jobs(&original, &names, request)?;
    let mut all = Vec::from_iter(jobs.iter().zip(map_in_parallel(&jobs, Job::run)));

    let of_functions = || all.iter().filter(|(job, _)| !names.contains_key(&job.code.index)).map(|(_, own)| own);
    let mut functions = Tally::default();
    of_functions().for_each(|own| functions.merge(&own.tally));
    let callee_registers = of_functions().filter(|own| !own.routines.is_empty()).map(|own| own.registers).max();
    let callee_uses_table = of_functions().any(|own| own.plan.uses_table);
    let (mut kernels, mut extensions) = (Vec::new(), Vec::new());
    for (job, additions) in &mut all {
        let Some(name) = names.get(&job.code.index) else { continue };
        additions.plan.uses_table |= callee_uses_table;
        additions.plan.is_skipped = job.checks == Checks::default();
        let mut parameter = None;
        if additions.routines.is_empty() && callee_registers.is_none() {
            additions.patches.clear();
        } else {
            let extension = extension(job, name, additions, callee_registers.unwrap_or(0), request);
            let extension = extension.ok_or(Error::Layout("too many kernels of one name differ"))?;
            parameter = Some((job.setting.location.parameter, extension.size));
            extensions.push(extension);
        }
        let (plan, tally) = (additions.plan.clone(), additions.tally.clone());
        kernels.push(CheckedKernel { name: name.clone(), section: job.code.index, parameter, plan, tally });
    }

    let extended = if extensions.is_empty() { cubin.to_vec() } else { extend(original.image(), &extensions)? };
    let mut rewriter = Rewriter::new(&extended, request.second_form)?;
    for (job, Additions { patches, routines, .. }) in all {
        rewriter.set_routines(job.code.index, routines);
        for patch in patches {
            rewriter.add(job.code.index, patch).map_err(|_| Error::Layout("a check cannot be placed"))?;
        }
    }
    Ok(Checked { rewritten: finish_with_barriers(rewriter)?, kernels, functions })
}
