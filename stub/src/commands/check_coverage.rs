//! `warpstub check --coverage`: how much of the code in a file the checks cover.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cuda_code::container::{self, Container, Kind, slice_source};
use cuda_code::rewrite::{Check, Checks, Request, SecondForm, Tally, add_checks};
use gpu_target::input_file::InputFile;

use super::cli;
use crate::report::count;

/// What is known of the cubins for one architecture.
#[derive(Debug, Default)]
struct Total {
    kernels: usize,
    tally: Tally,
}

#[derive(Debug, Default)]
struct Totals {
    by_architecture: BTreeMap<u32, Total>,
    /// The number of parts that could not be judged, by the reason.
    left_out: BTreeMap<String, usize>,
}

impl Totals {
    fn add(&mut self, cubin: Result<Vec<u8>>, request: &Request) {
        match cubin.and_then(|cubin| Ok(add_checks(&cubin, request)?)) {
            Ok(checked) => {
                let total = self.by_architecture.entry(checked.rewritten.architecture).or_default();
                total.kernels += checked.kernels.iter().filter(|kernel| !kernel.plan.is_skipped).count();
                checked
                    .kernels
                    .iter()
                    .map(|kernel| &kernel.tally)
                    .chain([&checked.functions])
                    .for_each(|own| total.tally.merge(own));
            }
            Err(error) => *self.left_out.entry(format!("{error:#}")).or_default() += 1,
        }
    }
}

fn lines_for(check: Check, tally: &Tally) -> Vec<String> {
    let gaps = Vec::from_iter(tally.gaps().filter(|(own, ..)| *own == check));
    let (covered, missed) = (tally.covered(check), gaps.iter().map(|(.., number)| number).sum::<usize>());
    let things = match check {
        Check::Bounds => "accesses",
        Check::Nan => "results and stores of floats",
        Check::Races => "accesses to shared memory",
    };
    // Rounding down keeps 100% for what is covered in full.
    let share = (1000 * covered).checked_div(covered + missed).unwrap_or(1000);
    let share = if share == 1000 { "100".into() } else { format!("{}.{}", share / 10, share % 10) };
    let reasons = gaps.into_iter().map(|(_, gap, number)| format!("          {number} not covered: {gap}"));
    [format!("  {:8}{share}% of {} {things}", check.name(), covered + missed)].into_iter().chain(reasons).collect()
}

pub fn run(path: &Path, options: &cli::Check) -> Result<()> {
    const LARGEST_FILE: u64 = 4 << 30;
    let bytes = InputFile::open(path)?.read_all(LARGEST_FILE)?;
    let checks = options.chosen().unwrap_or(Checks { bounds: true, nan: true, races: true, skips_loads: false });
    let is_wanted = &|name: &str| options.scope.includes(name);
    let request = Request { checks, module: 0, second_form: SecondForm::Ignore, is_wanted, earlier_plan: &|_, _| None };
    let (mut totals, source) = (Totals::default(), &mut slice_source(&bytes));
    if let Ok(Container::Cubin { .. }) = container::identify(source, 0) {
        totals.add(Ok(bytes.to_vec()), &request);
    }
    let entries = container::search(&bytes);
    for entry in entries.iter().filter(|entry| entry.kind == Kind::Cubin) {
        totals.add(entry.unpack(source).context("it cannot be unpacked"), &request);
    }
    let (name, has_ptx) = (path.display(), entries.iter().any(|entry| entry.kind == Kind::Ptx));
    let is_empty = totals.by_architecture.is_empty() && totals.left_out.is_empty();
    ensure!(
        !is_empty || !has_ptx,
        "{name} has only PTX, which is checked once the driver compiles it; build it with -arch to see its coverage"
    );
    ensure!(!is_empty, "{name} has no GPU code; name a cubin, or a program or a library that nvcc has built");

    let mut output = std::io::stdout().lock();
    for (architecture, Total { kernels, tally }) in &totals.by_architecture {
        writeln!(output, "sm_{architecture}: {}", count(*kernels, "kernel"))?;
        checks.list().flat_map(|check| lines_for(check, tally)).try_for_each(|line| writeln!(output, "{line}"))?;
    }
    let left_out =
        totals.left_out.iter().map(|(reason, number)| format!("{} not covered: {reason}", count(*number, "cubin")));
    Ok(left_out.into_iter().try_for_each(|line| writeln!(output, "{line}"))?)
}
