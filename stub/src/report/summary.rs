//! A process's state in words, as a section that the text and the page both show.

use gpu_target::findings::{
    Access, Barrier, Block, Deadlock, Fault, Frame, Group, Kernel, Nearest, Position, State, own_frames,
};
use gpu_target::{Dim3, ranges};

use super::launches::site_lines;
use super::model::{Process, Thread};
use super::python_frames::{self, MAY_BE_LATER};
use super::tensors::{element_text, tensor_lines};

/// One screen is the aim. The JSON has everything.
pub const MOST_FRAMES: usize = 6;
pub const MOST_ROWS: usize = 8;

#[derive(Debug, Default)]
pub struct Section {
    pub title: String,
    pub is_alarming: bool,
    /// Labels and texts. A text that continues has no label.
    pub rows: Vec<(&'static str, String)>,
}

impl Section {
    pub fn add(&mut self, label: &'static str, texts: impl IntoIterator<Item = String>) {
        self.rows.extend([label].into_iter().chain(std::iter::repeat("")).zip(texts));
    }
}

pub fn count(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

pub fn at_most(limit: usize, mut texts: Vec<String>) -> Vec<String> {
    if texts.len() > limit + 1 {
        let more = texts.split_off(limit).len();
        texts.push(format!("and {more} more"));
    }
    texts
}

pub fn frame_text(frame: &Frame) -> String {
    let inlined = if frame.is_inlined { " (inlined)" } else { "" };
    match (frame.file.as_ref().and_then(|file| file.rsplit('/').next()), frame.line) {
        (Some(file), Some(line)) => format!("{} at {file}:{line}{inlined}", frame.function),
        (Some(library), None) if !library.is_empty() => format!("{} in {library}", frame.function),
        _ => frame.function.clone(),
    }
}

/// A run of nameless frames in one library says no more than one of them.
pub fn stack_text(frames: &[Frame]) -> Vec<String> {
    frames.chunk_by(|one, next| one == next && one.function == "??").map(|run| frame_text(&run[0])).collect()
}

pub fn state_text(state: State) -> &'static str {
    match state {
        State::Faulted => "faulted",
        State::Spinning => "spinning",
        State::Progressing => "progressing",
        State::Running => "running",
        State::AtBarrier => "at a barrier",
    }
}

/// What its warps do, with the kind of barrier that they are at.
pub fn activity_text(group: &Group) -> &'static str {
    match group.barrier {
        Some(Barrier::Warp) => "at a warp sync",
        Some(Barrier::Cluster) => "at a cluster barrier",
        Some(Barrier::Grid) => "at a grid sync",
        Some(Barrier::Mbarrier) => "at an mbarrier",
        Some(Barrier::Block) | None => state_text(group.state),
    }
}

/// What its warps do, and the innermost line that the user wrote.
pub fn group_text(group: &Group) -> String {
    let frames = own_frames(&group.frames);
    let frame = frames.iter().find(|frame| frame.line.is_some()).or(frames.first());
    format!("{} in {}", activity_text(group), frame.map_or("??".into(), frame_text))
}

pub fn launch_text(kernel: &Kernel) -> String {
    // Without constant bank 0, as in a light dump, the driver's wrong size for a cooperative launch is all there is.
    let size = Dim3::from(kernel.grid_dim);
    let is_known = kernel.blocks.iter().all(|block| size.contains(block.index.into()));
    let size = if is_known { size.to_string() } else { "unknown".into() };
    format!("{}<<<{size},{}>>>", kernel.name, Dim3::from(kernel.block_dim))
}

fn parent_text(kernel: &Kernel) -> Option<String> {
    let parent = kernel.parent.as_ref()?;
    let launch = parent.launch.as_ref().map(|launch| format!("{launch}, ")).unwrap_or_default();
    Some(format!("{launch}grid {}, which launched this grid {} on the device", parent.grid, kernel.grid.cast_signed()))
}

/// The first of some blocks, and how many more there are.
fn blocks_text(first: [u32; 3], total: usize) -> String {
    let others = if total > 1 { format!(", and {} like it", count(total - 1, "block")) } else { String::new() };
    format!("{}{others}", Dim3::from(first))
}

fn deadlock_text(Deadlock { blocks, exited_blocks, is_certain, description }: &Deadlock) -> String {
    let doubt = if *is_certain { "" } else { "likely, unless a wait was about to end: " };
    match blocks.first().filter(|_| exited_blocks.is_empty()) {
        Some(&first) => format!("{doubt}in block {}, {description}", blocks_text(first, blocks.len())),
        None => format!("{doubt}{description}"),
    }
}

pub fn name_of(process: &Process) -> String {
    const LONGEST_COMMAND: usize = 70;
    let rank = process.rank.map(|rank| format!("rank {rank}, ")).unwrap_or_default();
    match (process.pid, &process.host) {
        (Some(pid), Some(host)) => format!("{rank}process {pid} on {host}: {:.LONGEST_COMMAND$}", process.command),
        _ => format!("the dump {}", process.command).trim_end().into(),
    }
}

fn size_text(bytes: u64) -> String {
    let unit = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (14, "KiB")].into_iter().find(|(bits, _)| bytes >> bits > 0);
    unit.map_or(count(bytes as usize, "byte"), |(bits, name)| {
        format!("{:.1} {name}", bytes as f64 / (1u64 << (bits / 10 * 10)) as f64)
    })
}

fn access_text(Access { effect, space, size, address, is_inferred, other_lanes, is_bulk, .. }: &Access) -> String {
    let others = if other_lanes.is_empty() {
        String::new()
    } else {
        format!("; also bad in lanes {}", ranges(other_lanes.iter().copied()))
    };
    format!(
        "{size}-byte {}{effect} at {space} address {address}{}{others}",
        if *is_bulk { "bulk " } else { "" },
        if *is_inferred { " (inferred)" } else { "" }
    )
}

fn nearest_text(Nearest { name, offset, mapped_size, distance, position }: &Nearest) -> String {
    let offset = format!("{} {} bytes", if *offset < 0 { '-' } else { '+' }, offset.unsigned_abs());
    let (gap, size) = (size_text(distance.unsigned_abs()), size_text(*mapped_size));
    let memory = if name == "shared memory" && position.is_some() {
        format!("the {mapped_size} bytes that the launch asked for")
    } else {
        format!("the {size} mapped there")
    };
    let remark = match (position, distance) {
        (Some(Position::NullPointer), _) if name == "null pointer" => String::new(),
        (Some(Position::NullPointer), _) => return format!("null pointer {offset}: {name} is null"),
        (Some(Position::HostPointer), _) => format!(", and {name} is a host pointer"),
        (Some(Position::Unmapped), _) => format!(", and {name} points to no mapped memory, as after cudaFree"),
        (Some(Position::NotDeviceMemory), _) => {
            format!(", and {name} points to no device memory: it is pinned, freed or the host's")
        }
        (Some(Position::Unknown), _) => "; the dump does not say how much is mapped there".into(),
        (Some(Position::PastEnd), 0) => format!(": just past the end of {memory}"),
        (_, 0) => format!(": within {memory}"),
        (_, 1..) => format!(": {gap} past the end of {memory}"),
        _ => format!(": {gap} before the start of {memory}"),
    };
    format!("{name} {offset}{remark}")
}

pub fn describe_launch(section: &mut Section, kernel: &Kernel) {
    section.add("Kernel", [launch_text(kernel)]);
    section.add("Parent", parent_text(kernel));
    let arguments = kernel.arguments.iter();
    let arguments =
        arguments.map(|found| format!("{} = {}", found.name, found.value.as_deref().unwrap_or("<unavailable>")));
    section.add("Arguments", Some(at_most(MOST_ROWS, arguments.collect()).join(", ")).filter(|text| !text.is_empty()));
}

fn describe_fault(section: &mut Section, fault: &Fault, process: &Process) {
    let element = element_text(&process.tensors);
    section.add("Exception", [fault.exception.clone()]);
    section.add("Assertion", fault.assertion.clone());
    if let Some([value, place]) = fault.bad_value.as_ref().map(|value| value.lines()) {
        section.add("Value", [element.iter().map(|name| format!("{name} = ")).chain([value]).collect(), place]);
    }
    section.add("Cause", fault.cause.clone());
    process.main_kernel().into_iter().for_each(|kernel| describe_launch(section, kernel));
    section.add("Tensors", tensor_lines(&process.tensors, MOST_ROWS));
    let thread =
        fault.thread.zip(fault.lane).map(|(thread, lane)| format!(", thread {}, lane {lane}", Dim3::from(thread)));
    let place = fault.block.map(|block| format!("block {}{}", Dim3::from(block), thread.unwrap_or_default()));
    section.add("Thread", place.or(Some("unknown: the warp has exited".into())));
    section.add("Access", fault.access.as_ref().map(access_text));
    section.add(
        "Access",
        fault.why_access_is_unknown.iter().map(|reason| {
            // Those two look only at the addresses of single lanes.
            let advice = "; `autostep` sees it first, as does --check-stores for a store";
            format!("unknown: {reason}{}", if reason.contains("bulk copy") { "" } else { advice })
        }),
    );
    section.add(
        "Nearest",
        fault.access.as_ref().and_then(|access| match &access.nearest {
            Some(nearest) => Some(nearest_text(nearest)),
            None if access.space == "global" && fault.check.is_none() => {
                Some("unknown: the code does not show which argument the address is from".into())
            }
            None => None,
        }),
    );
    section.add("Element", element.filter(|_| fault.bad_value.is_none()));
    section.add("Instruction", fault.instruction.clone());
    section.add("Instruction", fault.why_instruction_is_unknown.iter().map(|reason| format!("not shown: {reason}")));
    let approximation = "unknown: the driver names none, so the stack is where the warp stopped, at or after the fault";
    section.add("Instruction", fault.is_place_approximate.then(|| approximation.into()));
    section.add("Source", fault.source_line.clone());
    section.add("GPU stack", at_most(2 * MOST_FRAMES, stack_text(&fault.frames)));
}

fn describe_warps(section: &mut Section, kernel: &Kernel) {
    section.add(
        "Kernel",
        [format!(
            "{} on device {}, with {} resident",
            launch_text(kernel),
            kernel.device,
            count(kernel.blocks.len(), "block")
        )],
    );
    section.add("Parent", parent_text(kernel));
    section.add("Deadlock", at_most(MOST_ROWS / 2, kernel.deadlocks.iter().map(deadlock_text).collect()));
    section.add(
        "Warps",
        at_most(
            MOST_ROWS,
            kernel.groups.iter().map(|group| format!("{} {}", group.count, group_text(group))).collect(),
        ),
    );

    // Blocks in which the same warps are at the same places are told of together.
    let mut alike: Vec<(&Block, usize)> = Vec::new();
    let is_waiting = |group: usize| kernel.groups.get(group).is_some_and(|group| group.state == State::AtBarrier);
    let has_waits = |block: &&Block| {
        block.warps.iter().flatten().copied().chain(block.divergent.iter().map(|part| part.group)).any(is_waiting)
    };
    for block in kernel.blocks.iter().filter(|block| has_waits(block) || !block.divergent.is_empty()) {
        match alike.iter_mut().find(|(first, _)| (&first.warps, &first.divergent) == (&block.warps, &block.divergent)) {
            Some((_, total)) => *total += 1,
            None => alike.push((block, 1)),
        }
    }
    alike.sort_by_key(|(block, total)| (!has_waits(block), *total));
    for (block, total) in alike.iter().take(MOST_ROWS / 2) {
        let lines = kernel.groups.iter().enumerate().rev().flat_map(|(index, group)| {
            let label = match (is_waiting(index), has_waits(block)) {
                (true, _) => "waiting: ",
                (false, true) => "not arrived: ",
                (false, false) => "",
            };
            members_text(block, index, group).into_iter().map(move |text| format!("  {label}{text}"))
        });
        let lines = at_most(2 * MOST_ROWS, lines.collect());
        section.add("Block", [blocks_text(block.index, *total)].into_iter().chain(lines));
    }
    let untold: usize = alike.iter().skip(MOST_ROWS / 2).map(|(_, total)| total).sum();
    section.add(
        "Block",
        (untold > 0)
            .then(|| format!("{untold} more have warps that wait or have diverged; --html and --json show them")),
    );
}

/// The whole warps of a block that are in a group, and then the parts of warps.
fn members_text(block: &Block, index: usize, group: &Group) -> Vec<String> {
    let plural = |list: &str| if list.parse::<u32>().is_ok() { "" } else { "s" };
    let is_whole = |rank: u32| block.divergent.iter().all(|part| part.warp != rank);
    let ranks = ranges(
        (0..).zip(&block.warps).filter(|&(rank, own)| *own == Some(index) && is_whole(rank)).map(|(rank, _)| rank),
    );
    let parts = block.divergent.iter().filter(|part| part.group == index).map(|part| {
        let lanes = ranges(part.lanes.iter().copied());
        let who = format!("warp {}, lane{} {lanes}", part.warp, plural(&lanes));
        match own_frames(&group.frames)
            .first()
            .and_then(|frame| frame.file.as_ref()?.rsplit('/').next().zip(frame.line))
        {
            Some((file, line)) => format!("{who} at {file}:{line}, {}", activity_text(group)),
            None => format!("{who}, {}", group_text(group)),
        }
    });
    (!ranks.is_empty())
        .then(|| format!("warp{} {ranks}, {}", plural(&ranks), group_text(group)))
        .into_iter()
        .chain(parts)
        .collect()
}

pub fn describe_process(process: &Process) -> Section {
    let fault = process.gpu.as_ref().and_then(|gpu| gpu.fault.as_ref());
    let title = format!("{} {}", if fault.is_some() { "GPU fault in" } else { "State of" }, name_of(process));
    let mut section = Section { title, is_alarming: fault.is_some(), rows: Vec::new() };
    match (fault, process.gpu.as_ref().map(|gpu| gpu.kernels.as_slice())) {
        (Some(fault), _) => describe_fault(&mut section, fault, process),
        (None, Some([])) => section.add("GPU", ["no kernel is running".into()]),
        (None, Some(kernels)) => kernels.iter().take(MOST_ROWS).for_each(|kernel| describe_warps(&mut section, kernel)),
        (None, None) => section.add("GPU", process.problems.is_empty().then(|| "not in use".into())),
    }
    section.add("Tensors", tensor_lines(&process.tensors, MOST_ROWS).into_iter().filter(|_| fault.is_none()));
    let site = process.launch_site.as_ref();
    section.add("Launched by", site.into_iter().flat_map(|site| site_lines(site, frame_text)));
    let possible = process.possible_launch_sites.iter().map(|site| site_lines(site, frame_text).join(", "));
    let possible = at_most(MOST_ROWS, possible.map(|line| format!("  {line}")).collect());
    let heading = (!possible.is_empty()).then(|| "one of these, which all gave it the same arguments:".into());
    section.add("Launched by", heading.into_iter().chain(possible));
    // A thread of the backward pass has nothing to show, unless it is still in the launch.
    let is_telling = |thread: &&Thread| !thread.python.is_empty() || site.is_some_and(|site| site.native.is_some());
    let launcher = site.and_then(|site| process.threads.iter().find(|thread| thread.id == site.thread));
    if let Some(shown) = launcher.filter(is_telling).or(process.threads.first()) {
        let label = if site.is_some_and(|site| site.stack != shown.python) { "Python now" } else { "Python" };
        section.add(label, python_frames::stack_lines(&shown.python, frame_text));
        let may_be_later = fault.is_some() && site.is_none() && !shown.python.is_empty();
        let remedy = if process.possible_launch_sites.is_empty() {
            "--launch-ring=on` or `--launch-sites"
        } else {
            "--launch-sites"
        };
        section.add("Warning", may_be_later.then(|| format!("{MAY_BE_LATER}; `report {remedy}` names that one")));
        section.add("Native", at_most(MOST_FRAMES, stack_text(&shown.native)));
        let others = process.threads.iter().filter(|thread| thread.id != shown.id);
        let others = others.filter_map(|thread| Some(format!("{}: {}", thread.id, frame_text(thread.python.first()?))));
        section.add("Threads", at_most(MOST_FRAMES / 2, others.collect()));
    }
    section.add("Problem", process.problems.iter().cloned());
    section
}
