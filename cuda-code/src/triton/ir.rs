//! Triton's IR as MLIR prints it: one operation on a line, and aliases for locations and layouts.

use std::collections::HashMap;

/// The most aliases that one location is followed through. Real ones need a few for each inlined call.
const MOST_STEPS: usize = 200;

/// A place in a Python file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Site<'a> {
    pub file: &'a str,
    pub line: u64,
    pub column: u64,
}

impl<'a> Site<'a> {
    /// Reads `FILE:LINE:COLUMN`. The file may be in quotes.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (rest, column) = text.trim().rsplit_once(':')?;
        let (file, line) = rest.rsplit_once(':')?;
        Some(Self { file: file.trim_matches('"'), line: line.parse().ok()?, column: column.parse().ok()? })
    }

    /// The same place as comments in PTX name it, with no folder.
    pub fn short(self) -> Self {
        Self { file: self.file.rsplit('/').next().unwrap_or_default(), ..self }
    }
}

#[derive(Debug, Default)]
pub(super) struct Location<'a> {
    /// The argument, or the variable that the statement assigns to.
    pub name: Option<&'a str>,
    /// The place, and then those of the inlined calls that it is in.
    pub sites: Vec<Site<'a>>,
}

#[derive(Debug)]
pub(super) struct Operation<'a> {
    /// Such as `%x_3`.
    pub result: Option<&'a str>,
    /// Such as `arith.addf`.
    pub name: &'a str,
    /// The rest of its first line.
    pub operands: &'a str,
    /// The types at its end. Of a conversion, this is only the result's.
    pub types: &'a str,
    pub location: Location<'a>,
}

#[derive(Debug)]
pub(super) struct Function<'a> {
    pub symbol: &'a str,
    pub is_kernel: bool,
    /// Each argument's name and type.
    pub arguments: Vec<(Option<&'a str>, &'a str)>,
    /// An operation comes after those in its regions.
    pub operations: Vec<Operation<'a>>,
    /// The place of its `def`.
    pub site: Option<Site<'a>>,
}

impl Function<'_> {
    /// Its name in Python. A symbol also has the module before that, and two underscores and the types after it.
    pub fn name(&self) -> &str {
        let symbol = self.symbol.strip_prefix("__main__.").unwrap_or(self.symbol);
        let follows_a_name = |&at: &usize| symbol[..at].ends_with(|last| last != '.' && last != '_');
        let end = symbol.match_indices("__").map(|(at, _)| at).find(follows_a_name).unwrap_or(symbol.len());
        symbol[..end].rsplit('.').next().unwrap_or_default()
    }
}

#[derive(Debug)]
pub(super) struct Module<'a> {
    pub aliases: HashMap<&'a str, &'a str>,
    pub functions: Vec<Function<'a>>,
}

impl<'a> Module<'a> {
    /// Lines that are not understood are skipped.
    pub fn parse(text: &'a str) -> Self {
        let aliases = text.lines().filter(|line| line.starts_with('#')).filter_map(|line| line.split_once(" = "));
        let mut module = Self { aliases: aliases.collect(), functions: Vec::new() };
        let (mut open, mut operations) = (Vec::new(), Vec::new());
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', '^'])) {
            let first = match (line.starts_with('}'), line.ends_with('{')) {
                (true, true) => continue,
                (false, true) => {
                    open.push(line);
                    continue;
                }
                (true, false) => open.pop().unwrap_or_default(),
                (false, false) => line,
            };
            let operation = module.operation(first, line);
            if operation.name == "tt.func" {
                let function = module.function(&operation, std::mem::take(&mut operations));
                module.functions.extend(function);
            } else {
                operations.push(operation);
            }
        }
        module
    }

    pub fn kernel(&self) -> Option<&Function<'a>> {
        self.functions.iter().find(|function| function.is_kernel)
    }

    fn operation(&self, first: &'a str, last: &'a str) -> Operation<'a> {
        let assigned = first.split_once(" = ").filter(|_| first.starts_with('%'));
        let (result, rest) = assigned.map_or((None, first), |(result, rest)| (Some(result), rest));
        let (name, operands) = rest.split_once([' ', '(']).unwrap_or((rest, ""));
        let (body, location) = self.split_location(last);
        let start = [" : ", " -> ", " to "].into_iter().filter_map(|mark| Some(body.rfind(mark)? + mark.len())).max();
        let types = start.map_or("", |start| &body[start..]);
        Operation { result, name: name.trim_matches('"'), operands, types, location }
    }

    fn function(&self, header: &Operation<'a>, operations: Vec<Operation<'a>>) -> Option<Function<'a>> {
        let (symbol, rest) = split_symbol(header.operands)?;
        let arguments = split_list(rest.strip_prefix('(')?).into_iter().map(|argument| {
            let (body, location) = self.split_location(argument);
            let kind = body.split_once(": ").map_or("", |(_, kind)| kind);
            (location.name, kind.split(" {").next().unwrap_or_default())
        });
        let (is_kernel, site) = (header.operands.starts_with("public "), header.location.sites.first().copied());
        Some(Function { symbol, is_kernel, arguments: arguments.collect(), operations, site })
    }

    fn split_location(&self, text: &'a str) -> (&'a str, Location<'a>) {
        let Some((body, rest)) = text.rsplit_once(" loc(") else { return (text, Location::default()) };
        (body, rest.strip_suffix(')').and_then(|inner| self.location(inner)).unwrap_or_default())
    }

    fn location(&self, text: &'a str) -> Option<Location<'a>> {
        let (mut location, mut pending) = (Location::default(), vec![text]);
        for _ in 0..MOST_STEPS {
            let Some(text) = pending.pop() else { return Some(location) };
            if let Some(alias) = self.aliases.get(text) {
                pending.push(alias.strip_prefix("loc(")?.strip_suffix(')')?);
            } else if let Some(call) = text.strip_prefix("callsite(") {
                let (callee, caller) = call.strip_suffix(')')?.split_once(" at ")?;
                pending.extend([caller, callee]);
            } else if let Some((name, inner)) = text.strip_suffix(')').and_then(|named| named.split_once("\"(")) {
                location.name = name.strip_prefix('"');
                pending.push(inner);
            } else {
                location.sites.push(Site::parse(text)?);
            }
        }
        None
    }
}

/// The first symbol in a text, without its `@` and quotes, and what follows it.
pub(super) fn split_symbol(text: &str) -> Option<(&str, &str)> {
    let (_, rest) = text.split_once('@')?;
    match rest.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"'),
        None => rest.find('(').map(|end| rest.split_at(end)),
    }
}

/// The items of a list with commas, up to the bracket that closes it.
pub(super) fn split_list(text: &str) -> Vec<&str> {
    let (mut items, mut start, mut depth) = (Vec::new(), 0, 0usize);
    for (at, letter) in text.char_indices().chain([(text.len(), ',')]) {
        match letter {
            '(' | '<' | '{' | '[' => depth += 1,
            ')' | '>' | '}' | ']' if depth > 0 => depth -= 1,
            ')' | '>' | '}' | ']' | ',' if depth == 0 => {
                items.extend(Some(text[start..at].trim()).filter(|item| !item.is_empty()));
                start = at + 1;
                if letter != ',' {
                    break;
                }
            }
            _ => {}
        }
    }
    items
}
