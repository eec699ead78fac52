//! The steps of translating a cubin, and their result.

use std::collections::HashMap;
use std::ops::Range;

use cuda_code::cubin::Function;
use cuda_code::names;
use gimli::write::{self, EndianVec, Sections};

use super::builder::Builder;
use super::dialect::Dialect;
use super::elf;
use super::recipes::{Recipe, RegisterVariable};
use super::unwinding::frame_table;
use crate::cubin::Cubin;
use crate::error::{Error, Result};
use crate::view::window::Address;

/// A translated cubin.
#[derive(Debug)]
pub struct Shadow {
    /// The object file.
    pub elf: Vec<u8>,
    /// What the slots of a frame's window hold, for each function.
    pub(crate) variables: Vec<Vec<RegisterVariable>>,
    /// Where each variable is at which offsets, by its entry in the cubin's debug information.
    pub(crate) recipes: HashMap<usize, Vec<(Range<u64>, Recipe)>>,
    /// The offset at which each function's prologue ends.
    pub(crate) bodies: Vec<u64>,
}

impl Shadow {
    /// Translates `cubin`, at the addresses of image number `image`.
    pub fn translate(cubin: &Cubin, image: usize) -> Result<Self> {
        Self::in_dialect(cubin, image, Dialect::default())
    }

    pub(crate) fn in_dialect(cubin: &Cubin, image: usize, dialect: Dialect) -> Result<Self> {
        let mut builder = Builder::new(cubin, image, dialect);
        builder.describe_unit();
        builder.add_files();
        builder.add_built_ins();
        builder.copy_entries();
        builder.add_missing_floats();
        builder.describe_optimised_functions();
        builder.add_line_rows();
        let elf = builder.write().map_err(Error::cubin)?;
        Ok(Self { elf, variables: builder.variables, recipes: builder.recipes, bodies: builder.bodies })
    }
}

/// Further symbols for a kernel, so that the name that the stub prints works as a breakpoint.
fn aliases(function: &Function) -> Vec<String> {
    let short = function.is_kernel.then(|| names::shorten(&function.name));
    Vec::from_iter(short.filter(|short| *short != names::identifier(short)))
}

impl Builder<'_> {
    fn write(&mut self) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        let mut debug = Sections::new(EndianVec::new(gimli::LittleEndian));
        self.dwarf.write(&mut debug)?;
        frame_table(self.cubin, self.address(0)).write_debug_frame(&mut debug.debug_frame)?;

        let variables = Address::Variable { image: self.image, offset: 0 }.encode();
        let mut sections = vec![
            elf::Section::code(".text", self.address(0), self.code().end),
            elf::Section::data(".bss", variables, self.cubin.symbol_count as u64 * 8),
        ];
        debug.for_each_mut(|id, bytes| {
            sections.extend((!bytes.slice().is_empty()).then(|| elf::Section::unloaded(id.name(), bytes.take())));
            write::Result::Ok(())
        })?;
        let symbols = self.cubin.functions.iter().flat_map(|function| {
            let (address, size) = (self.address(function.range.start), function.range.end - function.range.start);
            let names = [names::without_internal_prefix(&function.name)].into_iter().chain(aliases(function));
            names.map(move |name| elf::Symbol { name, section: 0, address, size })
        });
        Ok(elf::File { sections, symbols: symbols.collect(), mapped_at: None }.write()?)
    }
}
