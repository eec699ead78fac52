//! The two symbols by which a client finds a list of code that was compiled just in time.

use gpu_target::shadow::elf::{Section, Symbol};

/// The function that announces each change to the list, and the list's descriptor.
pub const JIT_SYMBOLS: [&str; 2] = ["__jit_debug_register_code", "__jit_debug_descriptor"];
const DESCRIPTOR_SIZE: u64 = 24;

/// Adds both to an object file, each in a section of its own.
pub fn add_jit_symbols(
    sections: &mut Vec<Section>,
    symbols: &mut Vec<Symbol>,
    (function, function_size): (u64, u64),
    descriptor: u64,
) {
    let places = [
        (function, function_size, Section::code(".text.gpu", function, function_size)),
        (descriptor, DESCRIPTOR_SIZE, Section::data(".bss.gpu", descriptor, DESCRIPTOR_SIZE)),
    ];
    for (name, (address, size, section)) in JIT_SYMBOLS.into_iter().zip(places) {
        symbols.push(Symbol { name: name.into(), section: sections.len(), address, size });
        sections.push(section);
    }
}
