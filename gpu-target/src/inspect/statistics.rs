//! A summary of an array of numbers.

use super::arrays::{Array, elements};
use super::histogram::Histogram;
use super::rows::{Rows, cells};
use crate::error::Result;
use crate::expression::number::{Format, Number};
use crate::state::machine::Machine;

/// How often something occurs, and the index at which it first does.
#[derive(Debug, Default, Clone, Copy)]
struct Tally {
    count: u64,
    first: Option<u64>,
}

impl Tally {
    fn note(&mut self, index: u64) {
        self.count += 1;
        self.first.get_or_insert(index);
    }
}

/// The number itself is kept, since a double cannot hold every long integer.
#[derive(Debug, Clone, Copy)]
struct Extreme {
    number: Number,
    index: u64,
}

#[derive(Debug)]
struct Summary {
    format: Format,
    /// The value of each bit pattern, for a format of one or two bytes.
    table: Vec<f64>,
    seen: u64,
    sum: f64,
    least: Option<Extreme>,
    most: Option<Extreme>,
    nans: Tally,
    infinities: Tally,
    histogram: Histogram,
}

impl Summary {
    fn new(format: Format) -> Self {
        let patterns = if format.size() <= 2 { 1 << (8 * format.size()) } else { 0 };
        let table = (0..patterns).map(|bits| format.decode(bits).real()).collect();
        let histogram = Histogram::new(matches!(format, Format::Integer { .. } | Format::Boolean));
        let (seen, sum, least, most, nans, infinities) = Default::default();
        Self { format, table, seen, sum, least, most, nans, infinities, histogram }
    }

    fn decode(&self, piece: &[u8]) -> Vec<f64> {
        match self.format {
            Format::Single => piece.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into()).collect(),
            Format::Double => piece.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect(),
            format if self.table.is_empty() => elements(format, piece).map(|bits| format.decode(bits).real()).collect(),
            format => elements(format, piece).map(|bits| self.table[bits as usize]).collect(),
        }
    }

    fn add(&mut self, piece: &[u8]) -> Result<()> {
        let values = self.decode(piece);
        let (mut sum, mut least, mut most) = (0.0, (f64::INFINITY, 0), (f64::NEG_INFINITY, 0));
        for (index, &value) in values.iter().enumerate() {
            if !value.is_finite() {
                let tally = if value.is_nan() { &mut self.nans } else { &mut self.infinities };
                tally.note(self.seen + index as u64);
                continue;
            }
            sum += value;
            least = if value < least.0 { (value, index) } else { least };
            most = if value > most.0 { (value, index) } else { most };
        }
        if least.0.is_finite() {
            for (value, first) in [least, most] {
                // Long integers that differ can be the same double.
                let is_rounded = matches!(self.format, Format::Integer { .. }) && value.abs() >= 2f64.powi(53);
                let end = if is_rounded { values.len() } else { first + 1 };
                (first..end).filter(|&at| values[at] == value).try_for_each(|at| self.consider(piece, at))?;
            }
        }
        if let (Some(least), Some(most)) = (self.least, self.most) {
            self.histogram.add(&values, least.number.real(), most.number.real());
        }
        (self.seen, self.sum) = (self.seen + values.len() as u64, self.sum + sum);
        Ok(())
    }

    /// Makes an element of the piece an extreme, if it lies beyond the known one.
    fn consider(&mut self, piece: &[u8], at: usize) -> Result<()> {
        let bits = elements(self.format, &piece[at * self.format.size() as usize..]).next().unwrap_or(0);
        let new = Extreme { number: self.format.decode(bits), index: self.seen + at as u64 };
        for (extreme, operator) in [(&mut self.least, "<"), (&mut self.most, ">")] {
            if new.number.apply(operator, extreme.get_or_insert(new).number)?.is_true() {
                *extreme = Some(new);
            }
        }
        Ok(())
    }

    fn describe(&self, array: &Array) -> String {
        let mut lines = vec![("Elements", self.seen.to_string())];
        if let (Some(least), Some(most)) = (self.least, self.most) {
            let place = |extreme: Extreme| format!("{} at {}", extreme.number, array.subscripts(extreme.index));
            let mean = self.sum / (self.seen - self.nans.count - self.infinities.count) as f64;
            let mean = if mean.is_finite() { rounded(mean) } else { "unknown, since the sum overflows".into() };
            lines.extend([("Minimum", place(least)), ("Maximum", place(most)), ("Mean", mean)]);
        }
        if !matches!(self.format, Format::Integer { .. } | Format::Boolean) {
            let tally = |Tally { count, first }| match first {
                Some(first) => format!("{count}, the first at {}", array.subscripts(first)),
                None => "0".into(),
            };
            lines.extend([("NaNs", tally(self.nans)), ("Infinities", tally(self.infinities))]);
        }
        let text: String = lines.into_iter().map(|(name, value)| format!("{name:12}{value}\n")).collect();
        let edge = |value| Number::Double(value).to_string();
        let bins =
            self.histogram.bins().map(|(range, count)| (false, cells![edge(range.start), edge(range.end), count]));
        let bins: Vec<_> = bins.collect();
        if bins.len() > 1 { format!("{text}\n{}", Rows::new("From|Below|Count", bins, "")) } else { text }
    }
}

/// A sum of many numbers is not exact to its last digits, so only seven are shown.
fn rounded(value: f64) -> String {
    Number::Double(format!("{value:.6e}").parse().unwrap_or(value)).to_string()
}

/// The extremes, mean and histogram of the finite elements, and where the others are.
pub(crate) fn summarise(machine: &mut Machine, array: &Array) -> Result<String> {
    let mut summary = Summary::new(array.format());
    array.read(machine, |piece| summary.add(piece))?;
    Ok(summary.describe(array))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::lane::Lane;

    fn summary_of(format: Format, shape: &[u64], pieces: &[&[u8]]) -> String {
        let mut summary = Summary::new(format);
        pieces.iter().for_each(|piece| summary.add(piece).unwrap());
        summary.describe(&Array::new(Lane::none(), 0, format, shape.into()).unwrap())
    }

    #[test]
    fn indices_count_through_all_pieces() {
        let pieces =
            [[f32::NAN, f32::NAN], [1.0, f32::NEG_INFINITY], [-3.0, 8.0]].map(|pair| pair.map(f32::to_le_bytes));
        let text = summary_of(Format::Single, &[2, 3], &pieces.each_ref().map(|pair| pair.as_flattened()));
        let expected = "Elements    6\nMinimum     -3 at [1][1]\nMaximum     8 at [1][2]\nMean        2\n\
            NaNs        2, the first at [0][0]\nInfinities  1, the first at [1][0]\n";
        assert!(text.starts_with(expected), "{text}");
    }

    #[test]
    fn long_integers_keep_every_digit() {
        let piece = [i64::MAX - 1, i64::MAX, i64::MAX - 2].map(i64::to_le_bytes);
        let text = summary_of(Format::LONG, &[3], &[piece.as_flattened()]);
        assert!(text.contains("9223372036854775805 at [2]\nMaximum     9223372036854775807 at [1]"), "{text}");
    }
}
