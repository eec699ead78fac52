//! A table's contents, for people as aligned text and for tools as typed cells.

use std::fmt;

use cuda_code::ids::Dim3;

/// One value in a table.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Cell {
    Number(u64),
    /// An address or a mask of lanes, with the number of digits to show at least.
    Hexadecimal(u64, usize),
    Triple(Dim3),
    Text(String),
    Unknown,
}

/// A table.
#[derive(Debug, Clone)]
pub struct Rows {
    /// The name of each column.
    pub headings: Vec<&'static str>,
    /// The rows, each with whether it holds the focus.
    pub rows: Vec<(bool, Vec<Cell>)>,
    /// What to say if there are no rows.
    pub when_empty: &'static str,
}

impl Cell {
    pub(crate) fn address(address: u64) -> Self {
        Self::Hexadecimal(address, 1)
    }

    pub(crate) fn mask(lanes: u32) -> Self {
        Self::Hexadecimal(lanes.into(), 8)
    }
}

macro_rules! convert {
    ($($kind:ty => $make:expr),*) => {$(
        impl From<$kind> for Cell {
            fn from(value: $kind) -> Self {
                $make(value)
            }
        }
    )*};
}

convert!(u64 => Cell::Number, u32 => |number: u32| Cell::Number(number.into()), usize => |number| Cell::Number(number as u64));
convert!(Dim3 => Cell::Triple, String => Cell::Text, &str => |text: &str| Cell::Text(text.into()));

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Unknown, Into::into)
    }
}

/// A row, from values of any kind.
#[macro_export]
macro_rules! cells {
    ($($cell:expr),* $(,)?) => { vec![$($crate::Cell::from($cell)),*] };
}
pub(crate) use cells;

impl fmt::Display for Cell {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(formatter),
            Self::Hexadecimal(number, digits) => write!(formatter, "0x{number:0digits$x}"),
            Self::Triple(triple) => triple.fmt(formatter),
            Self::Text(text) => formatter.write_str(text),
            Self::Unknown => formatter.write_str("-"),
        }
    }
}

impl Rows {
    /// Makes a table. The `headings` are separated by `|`.
    pub fn new(headings: &'static str, rows: Vec<(bool, Vec<Cell>)>, when_empty: &'static str) -> Self {
        Self { headings: headings.split('|').collect(), rows, when_empty }
    }
}

/// Left-aligned columns. The row with the focus is starred.
impl fmt::Display for Rows {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return writeln!(formatter, "{}", self.when_empty);
        }
        let body = self.rows.iter().map(|(has_focus, cells)| (*has_focus, cells.iter().map(Cell::to_string).collect()));
        let headings = (false, self.headings.iter().map(|heading| heading.to_string()).collect());
        let rows: Vec<(bool, Vec<String>)> = [headings].into_iter().chain(body).collect();
        let width = |column: usize| rows.iter().map(|row| row.1[column].len()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..self.headings.len() - 1).map(|column| width(column) + 2).chain([0]).collect();
        for (has_focus, cells) in &rows {
            formatter.write_str(if *has_focus { "* " } else { "  " })?;
            cells.iter().zip(&widths).try_for_each(|(cell, &width)| write!(formatter, "{cell:width$}"))?;
            writeln!(formatter)?;
        }
        Ok(())
    }
}

/// Writes ascending numbers as ranges, such as `0-3,7`.
pub fn ranges(numbers: impl IntoIterator<Item = u32>) -> String {
    let numbers: Vec<u32> = numbers.into_iter().collect();
    let runs = numbers.chunk_by(|one, next| one.checked_add(1) == Some(*next)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}
