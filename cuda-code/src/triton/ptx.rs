//! Triton's PTX. Its comments have the stack of each line, as in `// standard.py:191:40 @[ tri.py:12:18 ]`.

use super::ir::Site;

/// The instructions from one `.loc` to the next.
#[derive(Debug)]
pub(super) struct Run<'a> {
    /// The line of the `.loc`, from 1.
    pub line: u64,
    /// The innermost comes first, and files have no folders. It is empty if the comment is not understood.
    pub sites: Vec<Site<'a>>,
    pub instructions: Vec<Instruction<'a>>,
}

#[derive(Debug)]
pub(super) struct Instruction<'a> {
    pub line: u64,
    pub is_branch: bool,
    pub writes: Vec<&'a str>,
    pub reads: Vec<&'a str>,
}

/// The runs of all functions, in order. Each function begins with one that has no sites.
pub(super) fn runs(text: &str) -> Vec<Run<'_>> {
    let mut runs: Vec<Run> = Vec::new();
    for (whole, line) in text.lines().zip(1..) {
        let (code, comment) = whole.split_once("//").unwrap_or((whole, ""));
        match code.split_whitespace().next() {
            Some(".loc") => {
                let sites = comment.split("@[").map(|site| Site::parse(site.trim_end_matches([' ', ']'])));
                runs.push(Run { line, sites: sites.collect::<Option<_>>().unwrap_or_default(), instructions: vec![] });
            }
            Some(".visible" | ".func" | ".entry") => runs.push(Run { line, sites: vec![], instructions: vec![] }),
            Some(".section") => break,
            _ => {
                let found = code.split(';').filter_map(|text| instruction(text, line));
                runs.last_mut().into_iter().zip([found]).for_each(|(run, found)| run.instructions.extend(found));
            }
        }
    }
    runs
}

fn instruction(text: &str, line: u64) -> Option<Instruction<'_>> {
    let text = text.trim_start_matches(['{', ' ', '\t']);
    let guarded = text.split_once(char::is_whitespace).filter(|_| text.starts_with('@'));
    let (guard, text) = guarded.unwrap_or(("", text));
    let (opcode, operands) = text.trim_start().split_once(char::is_whitespace)?;
    let operands = operands.trim_start();
    let results = match operands.chars().next() {
        Some('{') => operands.find('}'),
        Some('%') => operands.find(','),
        _ => None,
    };
    let (written, read) = operands.split_at(results.unwrap_or(0));
    let reads = registers(guard).chain(registers(read)).collect();
    let is_branch = opcode.starts_with("bra");
    (!opcode.starts_with('.')).then(|| Instruction { line, is_branch, writes: registers(written).collect(), reads })
}

fn registers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '%').filter(|word| word.starts_with('%'))
}

/// The bytes that a register holds, by the letters that LLVM gives each size. A predicate counts as one.
pub(super) fn register_size(name: &str) -> Option<u64> {
    match name.trim_end_matches(|letter: char| letter.is_ascii_digit()) {
        "%p" => Some(1),
        "%rs" => Some(2),
        "%r" | "%f" => Some(4),
        "%rd" | "%fd" => Some(8),
        _ => None,
    }
}
