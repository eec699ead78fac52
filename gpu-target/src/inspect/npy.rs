//! Writing an array in NumPy's format, version 1.0.

use std::io::Write;
use std::path::Path;

use super::arrays::{Array, elements};
use crate::error::{Error, Result};
use crate::expression::number::Format;
use crate::output_file::{OutputFile, Readers};
use crate::state::machine::Machine;

const SIGNATURE: &[u8] = b"\x93NUMPY\x01\x00";
const ALIGNMENT: usize = 64;

/// NumPy's name for a format, if it has that format.
fn type_code(format: Format) -> Option<String> {
    let kind = match format {
        Format::Integer { is_signed: true, .. } => 'i',
        Format::Integer { is_signed: false, .. } => 'u',
        Format::Boolean => 'b',
        Format::Double | Format::Single | Format::Half => 'f',
        Format::BFloat16 | Format::Fp8(_) => return None,
    };
    Some(format!("<{kind}{}", format.size()))
}

fn header(type_code: &str, shape: &[u64]) -> Vec<u8> {
    let shape: String = shape.iter().map(|count| format!("{count},")).collect();
    let fields = format!("{{'descr': '{type_code}', 'fortran_order': False, 'shape': ({shape})}}");
    let before = SIGNATURE.len() + size_of::<u16>();
    let length = (before + fields.len() + 1).next_multiple_of(ALIGNMENT) - before;
    [SIGNATURE, &(length as u16).to_le_bytes(), format!("{fields:0$}\n", length - 1).as_bytes()].concat()
}

/// A format that NumPy lacks is written as floats of 32 bits, which hold each of its values exactly.
pub(crate) fn save(machine: &mut Machine, array: &Array, path: &Path) -> Result<()> {
    let failure = |error| Error::Request(format!("cannot write {}: {error}", path.display()));
    let (format, own_code) = (array.format(), type_code(array.format()));
    let mut file = OutputFile::create(path, Readers::Owner).map_err(failure)?;
    file.write_all(&header(own_code.as_deref().unwrap_or("<f4"), array.shape())).map_err(failure)?;
    array.read(machine, |piece| {
        if own_code.is_some() {
            return file.write_all(piece).map_err(failure);
        }
        let widened = elements(format, piece).map(|bits| (format.decode(bits).real() as f32).to_le_bytes());
        file.write_all(widened.collect::<Vec<_>>().as_flattened()).map_err(failure)
    })?;
    file.finish().map(drop).map_err(failure)
}
