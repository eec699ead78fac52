//! The grammar of `monitor` commands.

/// A way to say where a GPU thread is: in the hardware, or in its launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Axis {
    Kernel,
    Grid,
    Block,
    Thread,
    Device,
    Sm,
    Warp,
    Lane,
}

const AXES: [(&str, Axis); 8] = [
    ("kernel", Axis::Kernel),
    ("grid", Axis::Grid),
    ("block", Axis::Block),
    ("thread", Axis::Thread),
    ("device", Axis::Device),
    ("sm", Axis::Sm),
    ("warp", Axis::Warp),
    ("lane", Axis::Lane),
];

/// An axis and a place on it. Parts that were left out are 0; only blocks and threads have more than one.
pub type Coordinate = (Axis, [u64; 3]);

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
}

const TABLES: [(&str, Table); 7] = [
    ("devices", Table::Devices),
    ("sms", Table::Sms),
    ("warps", Table::Warps),
    ("lanes", Table::Lanes),
    ("kernels", Table::Kernels),
    ("blocks", Table::Blocks),
    ("threads", Table::Threads),
];

/// One command.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    /// `help`.
    Help,
    /// `exit`: end the stub.
    Exit,
    /// `set debug 0|1`: log what the stub does.
    Debug(bool),
    /// `set remote-debug 0|1`: log packets.
    PacketDebug(bool),
    /// `cuda [AXIS...]`: print these parts of the focus, or all of it.
    ShowFocus(Vec<Axis>),
    /// `cuda AXIS PLACE...`: move the focus.
    Focus {
        /// Where to.
        coordinates: Vec<Coordinate>,
        /// The helper sent it (`helper cuda ...`), and will refresh the client's caches afterwards.
        by_helper: bool,
    },
    /// `cuda status`: why the GPU stopped.
    Status,
    /// `info cuda TABLE [AXIS PLACE...]`.
    Info(Table, Vec<Coordinate>),
    /// `set cuda coalescing on|off`.
    Coalescing(bool),
    /// `helper solo`: the next resume is part of a step command, and should move the focused warp alone.
    SoloHint,
}

/// What is wrong with a command, and how to put it right.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("Unknown monitor command. `monitor help` lists them; `{0}` is not among them")]
    UnknownCommand(String),
    #[error("`{found}` is not one of: {expected}")]
    UnknownWord { found: String, expected: String },
    #[error("`{0}` needs a number")]
    NeedsNumber(String),
    #[error("`{0}` needs a number, or up to three in parentheses such as (1,2,0)")]
    NeedsTriple(String),
    #[error("`{0}` is given twice")]
    Repeated(String),
}

impl Command {
    /// Parses the text after `monitor`.
    pub fn parse(line: &str) -> Result<Self, Error> {
        let spaced = line.replace('(', " ( ").replace(')', " ) ").replace(',', " , ");
        let words: Vec<&str> = spaced.split_whitespace().collect();
        let (by_helper, words) = match words.as_slice() {
            ["helper", rest @ ..] => (true, rest),
            all => (false, all),
        };
        Ok(match words {
            ["help", ..] | ["cuda", "help"] => Self::Help,
            ["exit"] => Self::Exit,
            ["solo"] if by_helper => Self::SoloHint,
            ["set", "debug", value] => Self::Debug(switch(value)?),
            ["set", "remote-debug", value] => Self::PacketDebug(switch(value)?),
            ["set", "cuda", "coalescing", value] => Self::Coalescing(switch(value)?),
            ["info", "cuda"] => Self::Info(Table::Kernels, Vec::new()),
            ["info", "cuda", table, filter @ ..] => Self::Info(choose(&TABLES, table)?, coordinates(filter)?),
            ["cuda", "status"] => Self::Status,
            ["cuda", rest @ ..] => match rest.iter().map(|word| choose(&AXES, word)).collect() {
                Ok(axes) => Self::ShowFocus(axes),
                Err(_) => Self::Focus { coordinates: coordinates(rest)?, by_helper },
            },
            _ => return Err(Error::UnknownCommand(line.trim().into())),
        })
    }
}

fn choose<T: Copy>(choices: &[(&str, T)], word: &str) -> Result<T, Error> {
    choices.iter().find(|(name, _)| *name == word).map(|&(_, choice)| choice).ok_or_else(|| Error::UnknownWord {
        found: word.into(),
        expected: choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "),
    })
}

fn switch(word: &str) -> Result<bool, Error> {
    choose(&[("on", true), ("off", false), ("1", true), ("0", false)], word)
}

fn coordinates(mut words: &[&str]) -> Result<Vec<Coordinate>, Error> {
    let mut found: Vec<Coordinate> = Vec::new();
    while let [name, rest @ ..] = words {
        let axis = choose(&AXES, name)?;
        if found.iter().any(|(seen, _)| *seen == axis) {
            return Err(Error::Repeated(name.to_string()));
        }
        let is_triple = matches!(axis, Axis::Block | Axis::Thread);
        let (parts, rest) = match rest {
            ["(", x, ",", y, ",", z, ")", rest @ ..] if is_triple => ([*x, *y, *z], rest),
            ["(", x, ",", y, ")", rest @ ..] if is_triple => ([*x, *y, "0"], rest),
            ["(", x, ")", rest @ ..] | [x, rest @ ..] => ([*x, "0", "0"], rest),
            [] => ([""; 3], rest),
        };
        let [Ok(x), Ok(y), Ok(z)] = parts.map(str::parse) else {
            return Err(if is_triple {
                Error::NeedsTriple(name.to_string())
            } else {
                Error::NeedsNumber(name.to_string())
            });
        };
        found.push((axis, [x, y, z]));
        words = rest;
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_thread_parses() {
        for (text, place) in
            [(" 128", [128, 0, 0]), (" (128)", [128, 0, 0]), (" (1,2)", [1, 2, 0]), ("(1, 2, 1)", [1, 2, 1])]
        {
            let expected = Command::Focus { coordinates: vec![(Axis::Thread, place)], by_helper: false };
            assert_eq!(Command::parse(&format!("cuda thread{text}")), Ok(expected));
        }
    }

    #[test]
    fn axes_alone_ask_for_the_focus() {
        assert_eq!(Command::parse("cuda sm lane"), Ok(Command::ShowFocus(vec![Axis::Sm, Axis::Lane])));
    }

    #[test]
    fn mistakes_are_named() {
        let complaint = |line| Command::parse(line).unwrap_err().to_string();
        assert!(complaint("cuda thraed 1").starts_with("`thraed` is not one of: kernel, grid"));
        assert_eq!(complaint("cuda lane (1,2)"), "`lane` needs a number");
        assert!(complaint("cuda thread -1").starts_with("`thread` needs a number, or up to three"));
        assert_eq!(complaint("cuda lane 1 lane 2"), "`lane` is given twice");
    }
}
