//! Where a GPU thread is, as `block (1,0,0) thread 170` says it.

use super::words::{Error, choose};

/// A way to say where a GPU thread is: in its launch, or in the hardware.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Axis {
    Kernel,
    Grid,
    Cluster,
    Block,
    Thread,
    Device,
    Sm,
    Warp,
    Lane,
}

/// Every axis, with its name.
pub const AXES: [(&str, Axis); 9] = [
    ("kernel", Axis::Kernel),
    ("grid", Axis::Grid),
    ("cluster", Axis::Cluster),
    ("block", Axis::Block),
    ("thread", Axis::Thread),
    ("device", Axis::Device),
    ("sm", Axis::Sm),
    ("warp", Axis::Warp),
    ("lane", Axis::Lane),
];

/// A place on an axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    /// Parts that were left out are 0; only clusters, blocks and threads have more than one.
    At([u64; 3]),
    /// `current`: that of the focus.
    Current,
    /// `all`.
    Any,
}

/// An axis and a place on it.
pub type Coordinate = (Axis, Position);

/// Parses `AXIS PLACE...`, or `all` alone.
pub fn coordinates(text: &str) -> Result<Vec<Coordinate>, Error> {
    let spaced = text.replace('(', " ( ").replace(')', " ) ").replace(',', " , ");
    let words: Vec<&str> = spaced.split_whitespace().collect();
    let (mut words, mut found) = (words.as_slice(), Vec::<Coordinate>::new());
    if words == ["all"] {
        return Ok(vec![(Axis::Device, Position::Any)]);
    }
    while let [name, rest @ ..] = words {
        let axis = choose(&AXES, name)?;
        if found.iter().any(|(seen, _)| *seen == axis) {
            return Err(Error::Repeated(name.to_string()));
        }
        let is_triple = matches!(axis, Axis::Cluster | Axis::Block | Axis::Thread);
        let (parts, rest) = match rest {
            ["(", x, ",", y, ",", z, ")", rest @ ..] if is_triple => ([*x, *y, *z], rest),
            ["(", x, ",", y, ")", rest @ ..] if is_triple => ([*x, *y, "0"], rest),
            ["(", x, ")", rest @ ..] | [x, rest @ ..] => ([*x, "0", "0"], rest),
            [] => ([""; 3], rest),
        };
        // A grid that was launched from the device has a negative id.
        let number = |text: &str| match text.parse::<i64>() {
            Ok(id) if axis == Axis::Grid => Ok(id.cast_unsigned()),
            _ => text.parse(),
        };
        let position = match (parts[0], parts.map(number)) {
            ("current", _) => Position::Current,
            ("all", _) => Position::Any,
            (_, [Ok(x), Ok(y), Ok(z)]) => Position::At([x, y, z]),
            _ if is_triple => return Err(Error::NeedsTriple(name.to_string())),
            _ => return Err(Error::NeedsNumber(name.to_string())),
        };
        found.push((axis, position));
        words = rest;
    }
    Ok(found)
}
