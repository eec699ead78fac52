//! A report in words, as sections that the text and the page both show.

use gpu_target::findings::{Access, Fault, Frame, Group, Kernel, Nearest, State};
use gpu_target::{Dim3, ranges};

use super::model::{Process, Report};

/// One screen is the aim. The JSON has everything.
const MOST_FRAMES: usize = 6;
const MOST_ROWS: usize = 8;
const MOST_DETAILED_PROCESSES: usize = 2;

#[derive(Debug, Default)]
pub struct Section {
    pub title: String,
    pub is_alarming: bool,
    /// Labels and texts. A text that continues has no label.
    pub rows: Vec<(&'static str, String)>,
}

impl Section {
    fn add(&mut self, label: &'static str, texts: impl IntoIterator<Item = String>) {
        self.rows.extend([label].into_iter().chain(std::iter::repeat("")).zip(texts));
    }
}

pub fn count(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

fn at_most(limit: usize, mut texts: Vec<String>) -> Vec<String> {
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

/// Its state, and its innermost frame that has a line.
pub fn group_text(group: &Group) -> String {
    let frame = group.frames.iter().find(|frame| frame.line.is_some()).or(group.frames.first());
    format!("{} in {}", state_text(group.state), frame.map_or("??".into(), frame_text))
}

pub fn launch_text(kernel: &Kernel) -> String {
    format!("{}<<<{},{}>>>", kernel.name, Dim3::from(kernel.grid_dim), Dim3::from(kernel.block_dim))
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

fn access_text(Access { effect, space, size, address, is_inferred, other_lanes, .. }: &Access) -> String {
    let others = if other_lanes.is_empty() {
        String::new()
    } else {
        format!("; also bad in lanes {}", ranges(other_lanes.iter().copied()))
    };
    format!(
        "{size}-byte {effect} at {space} address {address}{}{others}",
        if *is_inferred { " (inferred)" } else { "" }
    )
}

fn nearest_text(Nearest { name, offset, mapped_size, distance }: &Nearest) -> String {
    let place = match distance {
        0 => "within".into(),
        1.. => format!("{} past", size_text(distance.unsigned_abs())),
        _ => format!("{} before", size_text(distance.unsigned_abs())),
    };
    let sign = if *offset < 0 { '-' } else { '+' };
    format!("{name} {sign} {} bytes: {place} the {} mapped there", offset.unsigned_abs(), size_text(*mapped_size))
}

fn describe_fault(section: &mut Section, fault: &Fault, kernel: Option<&Kernel>) {
    section.add("Exception", [fault.exception.clone()]);
    section.add("Assertion", fault.assertion.clone());
    section.add("Kernel", kernel.map(launch_text));
    let arguments = kernel.into_iter().flat_map(|kernel| &kernel.arguments);
    let arguments =
        arguments.map(|found| format!("{} = {}", found.name, found.value.as_deref().unwrap_or("<unavailable>")));
    section.add("Arguments", Some(at_most(MOST_ROWS, arguments.collect()).join(", ")).filter(|text| !text.is_empty()));
    let thread =
        fault.thread.zip(fault.lane).map(|(thread, lane)| format!(", thread {}, lane {lane}", Dim3::from(thread)));
    let place = fault.block.map(|block| format!("block {}{}", Dim3::from(block), thread.unwrap_or_default()));
    section.add("Thread", place.or(Some("unknown: the warp has exited".into())));
    section.add("Access", fault.access.as_ref().map(access_text));
    section.add(
        "Access",
        fault
            .why_access_is_unknown
            .iter()
            .map(|reason| format!("unknown: {reason}; `autostep` sees it first, as does --check-stores for a store")),
    );
    section.add("Nearest", fault.access.iter().flat_map(|access| &access.nearest).map(nearest_text));
    section.add("Instruction", fault.instruction.clone());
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
    section.add(
        "Warps",
        at_most(
            MOST_ROWS,
            kernel.groups.iter().map(|group| format!("{} {}", group.count, group_text(group))).collect(),
        ),
    );

    // Blocks in which the same warps are at the same places are told of together.
    let mut alike: Vec<(&[Option<usize>], Vec<Dim3>)> = Vec::new();
    let is_waiting = |group: usize| kernel.groups.get(group).is_some_and(|group| group.state == State::AtBarrier);
    for block in kernel.blocks.iter().filter(|block| block.warps.iter().flatten().any(|&group| is_waiting(group))) {
        match alike.iter_mut().find(|(warps, _)| *warps == block.warps) {
            Some((_, blocks)) => blocks.push(block.index.into()),
            None => alike.push((&block.warps, vec![block.index.into()])),
        }
    }
    alike.sort_by_key(|(_, blocks)| blocks.len());
    for (warps, blocks) in alike.iter().take(MOST_ROWS / 2) {
        let others = if blocks.len() > 1 {
            format!(", and {} like it", count(blocks.len() - 1, "block"))
        } else {
            String::new()
        };
        let lines = kernel.groups.iter().enumerate().rev().filter_map(|(index, group)| {
            let ranks = ranges((0..).zip(*warps).filter(|(_, own)| **own == Some(index)).map(|(rank, _)| rank));
            (!ranks.is_empty()).then(|| {
                format!(
                    "  {}: warp{} {ranks}, {}",
                    if is_waiting(index) { "waiting" } else { "not arrived" },
                    if ranks.parse::<u32>().is_ok() { "" } else { "s" },
                    group_text(group)
                )
            })
        });
        section.add("Block", [format!("{}{others}", blocks[0])].into_iter().chain(lines));
    }
    let untold: usize = alike.iter().skip(MOST_ROWS / 2).map(|(_, blocks)| blocks.len()).sum();
    section.add(
        "Block",
        (untold > 0).then(|| format!("{untold} more have warps at a barrier; --html and --json show them")),
    );
}

pub fn describe_process(process: &Process) -> Section {
    let fault = process.gpu.as_ref().and_then(|gpu| gpu.fault.as_ref());
    let title = format!("{} {}", if fault.is_some() { "GPU fault in" } else { "State of" }, name_of(process));
    let mut section = Section { title, is_alarming: fault.is_some(), rows: Vec::new() };
    match (fault, process.gpu.as_ref().map(|gpu| gpu.kernels.as_slice())) {
        (Some(fault), kernels) => {
            describe_fault(&mut section, fault, kernels.zip(fault.kernel).and_then(|(all, index)| all.get(index)))
        }
        (None, Some([])) => section.add("GPU", ["no kernel is running".into()]),
        (None, Some(kernels)) => kernels.iter().take(MOST_ROWS).for_each(|kernel| describe_warps(&mut section, kernel)),
        (None, None) => section.add("GPU", process.problems.is_empty().then(|| "not in use".into())),
    }
    let site = process.launch_site.as_ref();
    section
        .add("Launched by", site.into_iter().flat_map(|site| [&site.python, &site.native]).flatten().map(frame_text));
    let launcher = site.and_then(|site| process.threads.iter().find(|thread| thread.id == site.thread));
    if let Some(shown) = launcher.or(process.threads.first()) {
        section.add("Python", at_most(MOST_FRAMES, stack_text(&shown.python)));
        section.add("Native", at_most(MOST_FRAMES, stack_text(&shown.native)));
        let others = process.threads.iter().filter(|thread| thread.id != shown.id);
        let others = others.filter_map(|thread| Some(format!("{}: {}", thread.id, frame_text(thread.python.first()?))));
        section.add("Threads", at_most(MOST_FRAMES / 2, others.collect()));
    }
    section.add("Problem", process.problems.iter().cloned());
    section
}

/// Of many processes only the first with faults are told of, or else the `odd` one.
pub fn sections(report: &Report, odd: Option<&Process>) -> Vec<Section> {
    let faulted = report.processes.iter().filter(|process| process.gpu.as_ref().is_some_and(|gpu| gpu.fault.is_some()));
    let mut sections: Vec<Section> = faulted.take(MOST_DETAILED_PROCESSES).map(describe_process).collect();
    if sections.is_empty() {
        sections.extend(odd.map(describe_process));
    }
    let mut missing = Section { title: "No answer".into(), is_alarming: true, rows: Vec::new() };
    for found in &report.missing {
        let rank = found.rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
        missing.add("Node", [format!("{}{rank}: {}", found.host, found.reason)]);
    }
    sections.extend(Some(missing).filter(|section| !section.rows.is_empty()));
    sections
}
