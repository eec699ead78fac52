//! The grammar of `monitor` commands.

mod coordinates;
mod settings;
mod words;

pub use coordinates::{AXES, Axis, Coordinate, Position, coordinates};
pub use settings::{ApiFailures, DumpKind, Launches, Setting, StoreWatching};
pub use words::Error;
use words::{choose, number, split_place, switch};

/// The tables of `info cuda`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Table {
    Devices,
    Sms,
    Warps,
    Lanes,
    Kernels,
    Blocks,
    Threads,
    Contexts,
    Managed,
    Barriers,
    Autosteps,
    Conditions,
}

const TABLES: [(&str, Table); 12] = [
    ("devices", Table::Devices),
    ("sms", Table::Sms),
    ("warps", Table::Warps),
    ("lanes", Table::Lanes),
    ("kernels", Table::Kernels),
    ("blocks", Table::Blocks),
    ("threads", Table::Threads),
    ("contexts", Table::Contexts),
    ("managed", Table::Managed),
    ("barriers", Table::Barriers),
    ("autosteps", Table::Autosteps),
    ("conditions", Table::Conditions),
];

impl std::str::FromStr for Table {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        choose(&TABLES, name)
    }
}

/// An address space.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Space {
    Global,
    Generic,
    Shared,
    Local,
    Parameter,
    /// With its bank.
    Constant(u32),
}

/// What to do to some autosteps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Change {
    Enable,
    Disable,
    Delete,
}

/// One command. Places and expressions are left as text.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Command {
    /// `help`.
    Help,
    /// `exit`: end the stub.
    Exit,
    /// `set debug 0|1`: log what the stub does.
    Debug(bool),
    /// `set remote-debug 0|1`: log packets.
    PacketDebug(bool),
    /// `cuda [AXIS...]`: print these parts of the focus.
    ShowFocus(Vec<Axis>),
    /// `cuda AXIS PLACE...`: move the focus. The helper (`helper cuda ...`) refreshes the client's caches afterwards.
    Focus { coordinates: Vec<Coordinate>, by_helper: bool },
    /// `cuda status`: why the GPU stopped.
    Status,
    /// `cuda explain`: a report on the fault, or on where the warps are.
    Explain,
    /// `cuda py-bt`: the Python stacks of the process.
    PythonStacks,
    /// `cuda record [STEPS] FILE`.
    Record { limit: Option<u64>, file: String },
    /// `cuda arm` and `cuda disarm`.
    Arm(bool),
    /// `cuda arm KERNEL`: also show the client that kernel, even if it has no line information.
    ArmFor(String),
    /// `info cuda TABLE [AXIS PLACE...]`.
    Info(Table, Vec<Coordinate>),
    /// `info cuda lane [AXIS PLACE...]`.
    Lane(Vec<Coordinate>),
    /// `cuda print[/FORMAT] EXPRESSION`. The text begins with the format, if there is one.
    Print(String),
    /// `cuda stats ARRAY`.
    Statistics(String),
    /// `cuda save ARRAY FILE.npy`. The file may also come first.
    Save { array: String, file: String },
    /// `cuda condition PLACE [EXPRESSION]`.
    Condition { place: String, expression: Option<String> },
    /// `cuda address SPACE [BANK] ADDRESS`.
    Address(Space, u64),
    /// `cuda disassemble [ADDRESS [COUNT]]`.
    Disassemble { address: Option<u64>, count: Option<usize> },
    /// `cuda dump [full|light] [FILE]`.
    Dump(DumpKind, Option<String>),
    /// `autostep [PLACE] [for COUNT [lines|instructions]]`.
    Autostep { place: Option<String>, count: u64, counts_instructions: bool },
    /// `enable|disable|delete autosteps [NUMBER...]`.
    ChangeAutosteps(Change, Vec<u32>),
    /// `set cuda NAME VALUE`.
    Set(Setting),
    /// `show cuda [NAME]`.
    Show(Option<String>),
    /// `helper solo`: the next resume is part of a step command, and should move the focused warp alone.
    SoloHint,
    /// `helper news`: print what the stub has been waiting to say.
    News,
}

impl Command {
    /// Parses the text after `monitor`.
    pub fn parse(line: &str) -> Result<Self, Error> {
        let (by_helper, line) = line.trim().strip_prefix("helper ").map_or((false, line.trim()), |rest| (true, rest));
        let words: Vec<&str> = line.split_whitespace().collect();
        // The text after so many words, with its own spacing.
        let after =
            |count: usize| words[..count].iter().fold(line, |rest, word| rest.trim_start()[word.len()..].trim());
        let optional = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        Ok(match words[..] {
            ["help", ..] | ["cuda", "help"] => Self::Help,
            ["exit"] => Self::Exit,
            ["solo"] if by_helper => Self::SoloHint,
            ["set", "debug", value] => Self::Debug(switch(value)?),
            ["set", "remote-debug", value] => Self::PacketDebug(switch(value)?),
            ["set", "cuda", name, ..] => Self::Set(Setting::parse(name, after(3))?),
            ["show" | "set", "cuda", ..] => Self::Show(optional(after(2))),
            ["info", "cuda"] => Self::Info(Table::Kernels, Vec::new()),
            ["info", "cuda", "lane", first, ..] if first.parse::<u32>().is_ok() => Self::Lane(coordinates(after(2))?),
            ["info", "cuda", "lane", ..] => Self::Lane(coordinates(after(3))?),
            ["info", "cuda", table, ..] => Self::Info(table.parse()?, coordinates(after(3))?),
            ["info", table, ..] => Self::Info(table.parse()?, coordinates(after(2))?),
            ["autostep" | "astep", ..] => autostep(after(1))?,
            [verb @ ("enable" | "disable" | "delete"), "autosteps" | "autostep", ref numbers @ ..] => {
                let change = choose(
                    &[("enable", Change::Enable), ("disable", Change::Disable), ("delete", Change::Delete)],
                    verb,
                )?;
                Self::ChangeAutosteps(change, numbers.iter().map(|word| number(verb, word)).collect::<Result<_, _>>()?)
            }
            ["cuda", "status"] => Self::Status,
            ["cuda", "explain"] => Self::Explain,
            ["cuda", "py-bt"] => Self::PythonStacks,
            ["cuda", "record", ref rest @ ..] => {
                let limit = rest.first().and_then(|word| word.parse().ok());
                let file = optional(after(2 + usize::from(limit.is_some())))
                    .ok_or(Error::Usage("cuda record [STEPS] FILE"))?;
                Self::Record { limit, file }
            }
            ["news"] if by_helper => Self::News,
            ["cuda", verb @ ("arm" | "disarm")] => Self::Arm(verb == "arm"),
            ["cuda", "arm", ..] => Self::ArmFor(after(2).into()),
            ["cuda", "all"] => Self::ShowFocus(AXES.map(|(_, axis)| axis).into()),
            ["cuda", "print", ..] => Self::Print(optional(after(2)).ok_or(Error::Usage("cuda print EXPRESSION"))?),
            ["cuda", word, ..] if word.starts_with("print/") => Self::Print(after(1)["print".len()..].into()),
            ["cuda", "stats", ..] => {
                Self::Statistics(optional(after(2)).ok_or(Error::Usage("cuda stats EXPRESSION@COUNT"))?)
            }
            ["cuda", "save", file, _, ..] if file.ends_with(".npy") => {
                Self::Save { array: after(3).into(), file: file.into() }
            }
            ["cuda", "save", _, .., file] if file.ends_with(".npy") => {
                Self::Save { array: after(2)[..after(2).len() - file.len()].trim().into(), file: file.into() }
            }
            ["cuda", "save", ..] => return Err(Error::Usage("cuda save EXPRESSION@COUNT FILE.npy")),
            ["cuda", "condition"] => Self::Info(Table::Conditions, Vec::new()),
            ["cuda", "condition", ..] => {
                let (place, rest) = split_place(after(2));
                let rest = if rest.split_whitespace().next() == Some("if") { rest[2..].trim() } else { rest };
                Self::Condition { place: place.into(), expression: optional(rest) }
            }
            ["cuda", "address", ref rest @ ..] => address(rest)?,
            ["cuda", "disassemble", ref rest @ ..] if rest.len() <= 2 => Self::Disassemble {
                address: rest.first().map(|word| number("disassemble", word)).transpose()?,
                count: rest.get(1).map(|word| number("disassemble", word)).transpose()?,
            },
            ["cuda", "dump", ref rest @ ..] => {
                let kind = rest.first().and_then(|word| choose(&settings::DUMP_KINDS, word).ok());
                Self::Dump(kind.unwrap_or(DumpKind::Full), optional(after(2 + usize::from(kind.is_some()))))
            }
            ["cuda", ref rest @ ..] => match rest.iter().map(|word| choose(&AXES, word)).collect() {
                Ok(axes) => Self::ShowFocus(axes),
                Err(_) => Self::Focus { coordinates: coordinates(after(1))?, by_helper },
            },
            _ => return Err(Error::UnknownCommand(line.into())),
        })
    }
}

fn autostep(text: &str) -> Result<Command, Error> {
    let usage = Error::Usage("autostep [PLACE] [for COUNT [lines|instructions]]");
    let (place, extent) = match split_place(text) {
        ("" | "for", _) => (None, text),
        (place, rest) => (Some(place.to_string()), rest),
    };
    let (count, unit) = match *Vec::from_iter(extent.split_whitespace()) {
        [] => (1, "lines"),
        ["for", count] => (number("for", count)?, "lines"),
        ["for", count, unit] => (number("for", count)?, unit),
        _ => return Err(usage),
    };
    let counts_instructions = "instructions".starts_with(unit);
    let is_valid = count > 0 && (counts_instructions || "lines".starts_with(unit));
    is_valid.then_some(Command::Autostep { place, count, counts_instructions }).ok_or(usage)
}

fn address(words: &[&str]) -> Result<Command, Error> {
    use Space::*;
    let spaces =
        [("global", Global), ("generic", Generic), ("shared", Shared), ("local", Local), ("parameter", Parameter)];
    match *words {
        ["constant", bank, address] => {
            Ok(Command::Address(Constant(number("constant", bank)?), number("constant", address)?))
        }
        [space, address] if space != "constant" => {
            Ok(Command::Address(choose(&spaces, space)?, number(space, address)?))
        }
        _ => Err(Error::Usage("cuda address SPACE ADDRESS, or cuda address constant BANK OFFSET")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_thread_parses() {
        for (text, place) in
            [(" 128", [128, 0, 0]), (" (128)", [128, 0, 0]), (" (1,2)", [1, 2, 0]), ("(1, 2, 1)", [1, 2, 1])]
        {
            let expected = Command::Focus { coordinates: vec![(Axis::Thread, Position::At(place))], by_helper: false };
            assert_eq!(Command::parse(&format!("cuda thread{text}")), Ok(expected));
        }
    }

    #[test]
    fn axes_alone_ask_for_the_focus() {
        assert_eq!(Command::parse("cuda sm lane"), Ok(Command::ShowFocus(vec![Axis::Sm, Axis::Lane])));
    }

    #[test]
    fn a_file_name_keeps_its_spaces() {
        assert_eq!(Command::parse(" cuda  dump light a  b "), Ok(Command::Dump(DumpKind::Light, Some("a  b".into()))));
    }

    #[test]
    fn a_kernels_name_keeps_its_spaces() {
        for place in
            ["a::k<16, long>", "(anonymous namespace)::k", "k<f()::{lambda(int, int)#1}, B<...> >", "operator<"]
        {
            let expected = Command::Condition { place: place.into(), expression: Some("x > 1".into()) };
            assert_eq!(Command::parse(&format!("cuda condition {place} if x > 1")), Ok(expected));
        }
    }

    #[test]
    fn mistakes_are_named() {
        let complaint = |line| Command::parse(line).unwrap_err().to_string();
        assert!(complaint("cuda thraed 1").starts_with("`thraed` is not one of: kernel, grid"));
        assert_eq!(complaint("cuda lane (1,2)"), "`lane` needs a number");
        assert!(complaint("cuda thread -1").starts_with("`thread` needs a number, or up to three"));
        assert_eq!(complaint("cuda lane 1 lane 2"), "`lane` is given twice");
        assert!(complaint("autostep a.cu:3 for 0 lines").starts_with("the form is: autostep"));
    }
}
