//! Adds the inlined calls to a Triton kernel's line table. The cubin says which line of the PTX each instruction is from.

use std::collections::{HashMap, HashSet};

use super::notes::{Frame, Notes};
use crate::cubin::Cubin;
use crate::cubin::lines::{Lines, Position, Span};
use crate::sass::INSTRUCTION_SIZE;

pub(super) fn add_calls(cubin: &mut Cubin, notes: &Notes, ptx: &Lines) {
    let mut calls = HashMap::new();
    let stacks = Vec::from_iter(notes.stacks.iter().map(|stack| position(&mut cubin.lines, &mut calls, stack)));
    let stack_at = |offset| {
        let line = ptx.position(offset)?.line;
        let run = notes.runs.partition_point(|run| run.0 <= line).checked_sub(1)?;
        *stacks.get(notes.runs[run].1?)?
    };
    let mut instructions = Vec::new();
    for Span { range, position: own } in &cubin.lines.spans {
        let is_here = |found: &Position| (found.file, found.line) == (own.file, own.line);
        // An instruction that LLVM gave no line has that of its neighbour.
        let mut fitting = stacks.iter().flatten().copied().filter(is_here);
        let mut position = fitting.next().filter(|_| fitting.next().is_none()).unwrap_or(*own);
        for (offset, _) in cubin.instructions(range.clone()) {
            position = stack_at(offset).filter(is_here).unwrap_or(position);
            instructions.push((offset, position));
        }
    }
    start_lines_that_only_call(cubin, &mut instructions);
    let runs = instructions.chunk_by(|one, next| one.1 == next.1 && one.0 + INSTRUCTION_SIZE == next.0);
    let spans = runs.map(|run| Span { range: run[0].0..run[run.len() - 1].0 + INSTRUCTION_SIZE, position: run[0].1 });
    cubin.lines.spans = spans.collect();
}

/// A call by its callee, its file and line, and the call that it is in.
type Calls<'a> = HashMap<(&'a str, usize, u64, Option<usize>), Option<usize>>;

/// The position of a stack's innermost frame. Its files and calls are added to the table.
fn position<'a>(lines: &mut Lines, calls: &mut Calls<'a>, stack: &'a [Frame]) -> Option<Position> {
    let mut position: Option<Position> = None;
    for frame in stack.iter().rev() {
        let file = lines.files.iter().position(|path| *path == frame.file).unwrap_or(lines.files.len());
        lines.files.extend((file == lines.files.len()).then(|| frame.file.clone()));
        let inside = match position {
            Some(site) => {
                let call = calls.entry((&frame.function, site.file, site.line, site.inside));
                Some((*call.or_insert_with(|| lines.add_call(frame.function.clone(), site)))?)
            }
            None => None,
        };
        position = Some(Position { file, line: frame.line, inside });
    }
    position
}

/// A line such as `m = tl.max(x)` has no instruction of its own, so a client would neither break nor step there. It gets
/// the first one of its callee, unless that can fault or is the only one of the callee's line.
fn start_lines_that_only_call(cubin: &Cubin, instructions: &mut [(u64, Position)]) {
    let key = |at: Position| (at.file, at.line, at.inside);
    let mut counts = HashMap::new();
    instructions.iter().for_each(|&(_, position)| *counts.entry(key(position)).or_insert(0) += 1);
    let mut started = HashSet::new();
    for (offset, position) in instructions {
        let sites = cubin.lines.with_call_sites(*position);
        let bare = sites.filter(|&site| !counts.contains_key(&key(site)) && !started.contains(&key(site))).last();
        let is_spare = cubin.instruction(*offset).is_some_and(|instruction| instruction.access().is_none());
        if let (Some(site), Some(count @ 2..), true) = (bare, counts.get_mut(&key(*position)), is_spare) {
            *count -= 1;
            started.insert(key(site));
            *position = site;
        }
    }
}
