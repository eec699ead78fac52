//! Makes notes from the files that Triton keeps beside a cubin.

use std::collections::HashMap;

use super::ir::{Module, Site};
use super::locals::Kernel;
use super::notes::{Argument, Frame, Notes};
use super::ptx::{self, Run};
use super::statements::{self, Statement};
use crate::cubin::Cubin;

/// The texts of the compiler's stages, by the endings of their files.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub struct Stages<'a> {
    pub source: &'a str,
    pub ttgir: &'a str,
    pub ptx: &'a str,
}

/// `stages` must be those that `cubin` was compiled from. `python` returns the text of a file that they name.
pub fn read(cubin: &Cubin, stages: Stages, python: impl Fn(&str) -> Option<String>) -> Notes {
    let (first, last, runs) = (Module::parse(stages.source), Module::parse(stages.ttgir), ptx::runs(stages.ptx));
    let statements = first.kernel().and_then(|kernel| {
        let site = kernel.site?;
        Some(statements::function(&python(site.file)?, kernel.symbol, site.line))
    });
    let statements = statements.unwrap_or_default();
    let kernel =
        Kernel { statements: &statements, first: &first, last: &last, runs: &runs, debug_info: &cubin.debug_info };
    Notes { arguments: arguments(&last, &statements), locals: kernel.locals(), ..calls(&first, &runs) }
}

/// The IR lists only the arguments that were not made constants.
fn arguments(module: &Module, statements: &[Statement]) -> Option<Vec<Argument>> {
    let kernel = module.kernel()?;
    let all = &kernel.arguments;
    let last_line = |name: &str| {
        if statements.is_empty() {
            // With no Python file, the IR still shows that there is an assignment, but not where its value reaches.
            let is_assigned = kernel.operations.iter().any(|operation| operation.location.name == Some(name));
            return kernel.site.filter(|_| is_assigned).map(|site| site.line);
        }
        let (line, is_assigned) = statements::last_line(statements, 0, name);
        is_assigned.then_some(line)
    };
    let described = all.iter().map(|&(name, kind)| {
        // The parts of a tuple all have its name.
        let name = name.filter(|_| all.iter().filter(|other| other.0 == name).count() == 1);
        Argument { name: name.map(String::from), kind: Some(kind.into()), last_line: name.and_then(last_line) }
    });
    Some(described.collect())
}

/// Notes that have only the inlined calls.
fn calls(module: &Module, runs: &[Run]) -> Notes {
    // The PTX names neither folders nor functions. A place that two files of one name both have stays unknown.
    let mut frames: HashMap<Site, Option<Frame>> = HashMap::new();
    for function in &module.functions {
        let inner = function.operations.iter().filter_map(|operation| operation.location.sites.first());
        for site in function.site.iter().chain(inner) {
            let frame = Some(Frame { function: function.name().into(), file: site.file.into(), line: site.line });
            let known = frames.entry(site.short()).or_insert_with(|| frame.clone());
            known.take_if(|known| Some(&*known) != frame.as_ref());
        }
    }
    let (mut stacks, mut numbers) = (Vec::new(), HashMap::new());
    let numbered = runs.iter().map(|run| {
        let stack: Option<Vec<Frame>> = run.sites.iter().map(|site| frames.get(site)?.clone()).collect();
        let number = stack.filter(|stack| !stack.is_empty()).map(|stack| {
            *numbers.entry(stack).or_insert_with_key(|stack| {
                stacks.push(stack.clone());
                stacks.len() - 1
            })
        });
        (run.line, number)
    });
    let mut numbered = Vec::from_iter(numbered);
    numbered.dedup_by_key(|run| run.1);
    Notes { stacks, runs: numbered, ..Notes::default() }
}
