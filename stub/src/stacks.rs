//! Native stacks of stopped threads.

use std::collections::HashMap;

use addr2line::Loader;
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder};
use gpu_target::findings::Frame;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::host::{Memory, arch};
use crate::os::procfs::{self, Mapping, Permissions};
use crate::os::{elf, runtime};

const MAX_DEPTH: usize = 200;

/// A mapped file.
struct Library {
    bias: u64,
    /// In order of address: the start, the end and the name.
    functions: Vec<(u64, u64, String)>,
    lines: Option<Loader>,
}

/// One process's code, read as its stacks lead there.
pub struct Stacks {
    tid: i32,
    mappings: Vec<Mapping>,
    libraries: HashMap<String, Option<Library>>,
    unwinder: arch::Unwinder,
    cache: arch::UnwindCache,
}

impl Stacks {
    pub fn new(tid: i32) -> std::io::Result<Self> {
        let (libraries, unwinder, cache) = Default::default();
        Ok(Self { tid, mappings: procfs::mappings(tid)?, libraries, unwinder, cache })
    }

    pub fn of_thread(&mut self, registers: &arch::General, memory: &Memory) -> Vec<Frame> {
        let mut state = registers.for_unwinding();
        let (mut next, mut frames) = (Some(FrameAddress::from_instruction_pointer(registers.pc())), Vec::new());
        while let Some(address) = next.filter(|_| frames.len() < MAX_DEPTH) {
            // An address in no mapping means that the unwinding has gone wrong.
            let Some(found) = self.frames_at(address.address_for_lookup()) else { break };
            frames.extend(found);
            let caller = self
                .unwinder
                .unwind_frame(address, &mut state, &mut self.cache, &mut |at| memory.read_u64(at).map_err(drop));
            next = caller.ok().flatten().and_then(FrameAddress::from_return_address);
        }
        frames
    }

    /// Takes in the files that the process has mapped since.
    pub fn update(&mut self, tid: i32) -> std::io::Result<()> {
        (self.tid, self.mappings) = (tid, procfs::mappings(tid)?);
        Ok(())
    }

    /// Code with no line has its library's path for a file.
    fn frames_at(&mut self, address: u64) -> Option<Vec<Frame>> {
        let path = self
            .mappings
            .iter()
            .find(|mapping| mapping.range.contains(&address) && mapping.permissions.contains(Permissions::EXECUTE))?
            .name
            .clone();
        if !self.libraries.contains_key(&path) {
            runtime::beat_if_due();
            let library = self.load(&path);
            self.libraries.insert(path.clone(), library);
        }
        let library = self.libraries[&path].as_ref();
        let offset = address.wrapping_sub(library.map_or(0, |library| library.bias));
        let symbol = library.and_then(|library| {
            library.functions[..library.functions.partition_point(|found| found.0 <= offset)].last()
        });
        let function =
            symbol.filter(|found| offset < found.1).map_or("??".into(), |found| gpu_target::short_name(&found.2));
        let mut frames = library.and_then(|library| source_frames(library.lines.as_ref()?, offset)).unwrap_or_default();
        let own =
            frames.pop().filter(|frame| frame.line.is_some()).unwrap_or(Frame { file: Some(path), ..Frame::default() });
        frames.push(Frame { function, is_inlined: false, ..own });
        Some(frames)
    }

    fn load(&mut self, name: &str) -> Option<Library> {
        let mut own = self.mappings.iter().filter(|mapping| mapping.name == name && name.starts_with('/'));
        let (start, end) = (own.clone().next()?.range.start, own.next_back()?.range.end);
        // A file in memory has no path, but the process may have kept it open.
        let open = if name.starts_with("/memfd:") { procfs::descriptors(self.tid) } else { Default::default() };
        let open = open.into_iter().find(|(_, target)| target == name);
        let path =
            open.map_or(procfs::path_in(self.tid, name), |(file, _)| format!("/proc/{}/fd/{file}", self.tid).into());
        elf::inspect(&path, |elf| {
            let bias = elf::load_bias(elf, start)?;
            let [(eh_frame_svma, eh_frame), (eh_frame_hdr_svma, eh_frame_hdr)] =
                [".eh_frame", ".eh_frame_hdr"].map(|name| {
                    let section = elf.section_by_name(name);
                    section
                        .and_then(|found| {
                            Some((found.address()..found.address() + found.size(), found.data().ok()?.to_vec()))
                        })
                        .unzip()
                });
            let sections = ExplicitModuleSectionInfo {
                eh_frame_svma,
                eh_frame,
                eh_frame_hdr_svma,
                eh_frame_hdr,
                ..Default::default()
            };
            self.unwinder.add_module(Module::new(name.into(), start..end, bias, sections));
            // Read whole, the names take one system call and not one each.
            let mut functions = Vec::new();
            for (symbols, names) in [(elf.symbols(), ".strtab"), (elf.dynamic_symbols(), ".dynstr")] {
                let Some(names) = elf.section_by_name(names).and_then(|found| found.data().ok()) else { continue };
                functions.extend(
                    symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0).filter_map(
                        |symbol| {
                            let name = std::ffi::CStr::from_bytes_until_nul(
                                names.get(symbol.elf_symbol().st_name.get(elf.endian()) as usize..)?,
                            )
                            .ok()?;
                            Some((
                                symbol.address(),
                                symbol.address().saturating_add(symbol.size()),
                                name.to_string_lossy().into_owned(),
                            ))
                        },
                    ),
                );
            }
            functions.sort_unstable_by_key(|found| found.0);
            Some(Library {
                bias,
                functions,
                lines: elf.section_by_name(".debug_line").and_then(|_| Loader::new(&path).ok()),
            })
        })
    }
}

fn source_frames(lines: &Loader, offset: u64) -> Option<Vec<Frame>> {
    let mut found = lines.find_frames(offset).ok()?;
    let frames = std::iter::from_fn(|| found.next().ok()?).map(|frame| Frame {
        function: frame
            .function
            .and_then(|name| name.raw_name().ok().map(|name| gpu_target::short_name(&name)))
            .unwrap_or("??".into()),
        file: frame.location.as_ref().and_then(|place| place.file).map(String::from),
        line: frame.location.and_then(|place| place.line).map(u64::from),
        is_inlined: true,
    });
    Some(frames.collect())
}
