//! The loaded modules, and the map between their real addresses and the stable ones that the client sees.
//!
//! Real addresses appear only at a function's first use, and differ by device. So each distinct cubin becomes one
//! *image* with a range of its own, published once, however often and wherever it is loaded.

use std::cell::{OnceCell, RefCell};
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::rc::Rc;

use crate::cubin::{self, Cubin, Function, ManagedVariable, Outline, fingerprint};
use crate::device::{Device, ModuleId};
use crate::sass::{Flow, INSTRUCTION_SIZE, Instruction};
use crate::shadow::{Shadow, names};
use crate::window::{Address, MAX_IMAGES};
use crate::{Error, Launches, Result};

#[derive(Debug)]
pub(crate) struct Image {
    pub cubin: Cubin,
    pub shadow: Shadow,
    barriers: OnceCell<Vec<u64>>,
    /// By section.
    listings: RefCell<HashMap<u32, Listing>>,
    /// What names mean, at an offset or at file scope. A condition asks again in every lane.
    names: RefCell<HashMap<Name, Option<usize>>>,
}

/// With the offset at which it is used, unless it is at file scope.
type Name = (String, Option<u64>);

/// Instructions as text, by offset.
type Listing = Rc<BTreeMap<u64, String>>;

impl Image {
    pub fn local(&self, name: &str, offset: u64) -> Option<usize> {
        let mut known = self.names.borrow_mut();
        *known.entry((name.into(), Some(offset))).or_insert_with(|| self.cubin.debug_info.local(name, offset))
    }

    pub fn global(&self, name: &str) -> Option<usize> {
        *self.names.borrow_mut().entry((name.into(), None)).or_insert_with(|| self.cubin.debug_info.global(name))
    }

    /// The offsets of its barrier instructions.
    pub fn barriers(&self) -> &[u64] {
        self.barriers.get_or_init(|| {
            let all = self.cubin.sections.iter().flat_map(|section| self.cubin.instructions(section.range.clone()));
            all.filter(|(_, instruction)| instruction.flow() == Flow::Barrier).map(|(offset, _)| offset).collect()
        })
    }
}

/// A place in a published image.
#[derive(Debug, Clone)]
pub(crate) struct Code {
    pub image: Rc<Image>,
    pub number: usize,
    pub offset: u64,
}

impl Code {
    pub fn address_of(&self, offset: u64) -> u64 {
        Address::Code { image: self.number, offset }.encode()
    }

    pub fn address(&self) -> u64 {
        self.address_of(self.offset)
    }

    /// The last instruction of the section, which is padding that never runs.
    pub fn last_address(&self) -> Option<u64> {
        Some(self.address_of(self.image.cubin.section_at(self.offset)?.range.end.checked_sub(INSTRUCTION_SIZE)?))
    }

    pub fn function(&self) -> Option<&Function> {
        self.image.cubin.function_at(self.offset)
    }

    pub fn instruction(&self) -> Option<Instruction> {
        self.image.cubin.instruction(self.offset)
    }

    pub fn flow(&self) -> Option<Flow> {
        self.instruction().map(Instruction::flow)
    }

    /// That of its whole section.
    pub fn listing(&self) -> Result<Listing> {
        let (cubin, mut known) = (&self.image.cubin, self.image.listings.borrow_mut());
        let section = cubin.section_at(self.offset).ok_or_else(|| Error::unavailable("that code"))?.index;
        Ok(match known.entry(section) {
            Entry::Occupied(listing) => listing.get().clone(),
            Entry::Vacant(room) => room.insert(cubin.disassemble(self.offset, self.address_of(0))?.into()).clone(),
        })
    }

    /// Such as `in peek at faults.cu:11`.
    pub fn describe(&self) -> String {
        let lines = &self.image.cubin.lines;
        let inlined = lines
            .position(self.offset)
            .and_then(|position| position.inside)
            .map(|call| lines.calls[call].name.as_str());
        let info = &self.image.cubin.debug_info;
        let described = || info.scopes_at(self.offset).into_iter().rev().find_map(|scope| info.linkage_name(scope));
        let name = inlined.or_else(described).or(self.function().map(|function| function.name.as_str()));
        let function = name.map_or("??".into(), names::shorten);
        self.source().map_or(format!("in {function}"), |(file, line)| format!("in {function} at {file}:{line}"))
    }

    /// The addresses of the innermost inlined call that it is in, if there is one.
    pub fn inlined_call(&self) -> Option<Vec<Range<u64>>> {
        let (info, lines) = (&self.image.cubin.debug_info, &self.image.cubin.lines);
        let mut scopes = info.scopes_at(self.offset).into_iter().map(|scope| &info.entries[scope]);
        let offsets = match scopes.rfind(|scope| scope.tag == gimli::DW_TAG_inlined_subroutine) {
            Some(call) => call.code.clone(),
            None => {
                let wanted = lines.position(self.offset)?.inside?;
                let calls = |inside| std::iter::successors(inside, |&call: &usize| lines.calls[call].site.inside);
                let spans = lines.within(&self.function()?.range).iter();
                spans
                    .filter(|span| calls(span.position.inside).any(|call| call == wanted))
                    .map(|span| span.range.clone())
                    .collect()
            }
        };
        let last = crate::window::IMAGE_SIZE - 1;
        Some(
            offsets
                .into_iter()
                .map(|range| self.address_of(range.start.min(last))..self.address_of(range.end.min(last)))
                .collect(),
        )
    }

    /// The source file's name without its directory, and the line.
    pub fn source(&self) -> Option<(&str, u64)> {
        let lines = &self.image.cubin.lines;
        let position = lines.position(self.offset)?;
        Some((lines.files[position.file].rsplit('/').next()?, position.line))
    }
}

#[derive(Debug)]
struct Module {
    outline: Outline,
    /// Real addresses by section index.
    placed: HashMap<u32, u64>,
    image: Option<usize>,
    unreadable: bool,
    variables: Option<Vec<u64>>,
}

#[derive(Debug, Default)]
pub(crate) struct Modules {
    images: Vec<Rc<Image>>,
    by_contents: HashMap<u64, usize>,
    loaded: BTreeMap<ModuleId, Module>,
    /// By device and real address: the module, the section and its size.
    real_code: BTreeMap<(u32, u64), (ModuleId, u32, u64)>,
    wanted_kernels: HashSet<u64>,
    /// Why modules could not be published, for the user to hear.
    pub complaints: Vec<String>,
}

impl Modules {
    /// The same images, with nothing loaded: what a forked child starts with.
    pub fn images_only(&self) -> Self {
        let (images, by_contents) = (self.images.clone(), self.by_contents.clone());
        Self { images, by_contents, wanted_kernels: self.wanted_kernels.clone(), ..Self::default() }
    }

    pub fn images(&self) -> &[Rc<Image>] {
        &self.images
    }

    /// Offset 0 of each image.
    pub fn image_starts(&self) -> impl Iterator<Item = Code> {
        self.images.iter().enumerate().map(|(number, image)| Code { image: image.clone(), number, offset: 0 })
    }

    /// What is at a stable address.
    pub fn code(&self, address: u64) -> Option<Code> {
        let Address::Code { image: number, offset } = Address::decode(address)? else { return None };
        let image = self.images.get(number).filter(|image| image.cubin.section_at(offset).is_some())?.clone();
        Some(Code { image, number, offset })
    }

    /// Where each loaded kernel's first statement is, as (device, real address). No module is published for this.
    pub fn kernel_starts(&self, which: Launches) -> impl Iterator<Item = (u32, u64)> {
        let modules = self
            .loaded
            .iter()
            .filter(move |(_, module)| if module.outline.is_system { which.system } else { which.application });
        modules.flat_map(move |(id, module)| {
            module.outline.kernels.iter().filter_map(move |(section, _)| {
                let prologue = || {
                    let image = &self.images[module.image?];
                    let start = image.cubin.sections.iter().find(|found| found.index == *section)?.range.start;
                    image.shadow.bodies[image.cubin.function_index(start)?].checked_sub(start)
                };
                Some((id.device, module.placed.get(section)? + prologue().unwrap_or(0)))
            })
        })
    }

    /// Each with its module and its real address, which is 0 until it has one.
    pub fn managed_variables(&self, device: &mut dyn Device) -> Vec<(ModuleId, ManagedVariable, u64)> {
        let holders = self.loaded.iter().filter(|(_, module)| !module.outline.managed.is_empty());
        let found = holders.flat_map(|(&id, module)| {
            let addresses =
                device.image(id, true).and_then(|image| cubin::variable_addresses(&image)).unwrap_or_default();
            module
                .outline
                .managed
                .iter()
                .map(move |variable| (id, variable.clone(), addresses.get(variable.symbol).copied().unwrap_or(0)))
        });
        found.collect()
    }

    pub fn add_image(&mut self, bytes: Vec<u8>) -> Result<Option<usize>> {
        let key = fingerprint(&bytes);
        if let Some(&known) = self.by_contents.get(&key) {
            return Ok(Some(known));
        }
        let (cubin, number) = (Cubin::parse(bytes)?, self.images.len());
        if cubin.sections.is_empty() {
            return Ok(None);
        }
        if number == MAX_IMAGES {
            return Err(Error::cubin("too many are loaded"));
        }
        self.images.push(Rc::new(Image {
            shadow: Shadow::translate(&cubin, number)?,
            cubin,
            barriers: OnceCell::new(),
            listings: RefCell::default(),
            names: RefCell::default(),
        }));
        self.by_contents.insert(key, number);
        Ok(Some(number))
    }

    pub fn load(&mut self, id: ModuleId, outline: Outline, device: &mut dyn Device) {
        let placed: Vec<_> = outline.code.iter().map(|&(section, _, address)| (section, address)).collect();
        let wanted =
            outline.has_lines || outline.kernels.iter().any(|(_, kernel)| self.wanted_kernels.contains(kernel));
        self.loaded
            .insert(id, Module { outline, placed: HashMap::new(), image: None, unreadable: false, variables: None });
        self.place(id, &placed);
        if wanted {
            self.publish(id, device);
        }
    }

    pub fn place(&mut self, id: ModuleId, sections: &[(u32, u64)]) {
        let Some(module) = self.loaded.get_mut(&id) else { return };
        module.variables = None;
        for &(section, address) in sections.iter().filter(|(_, address)| *address != 0) {
            let Ok(found) = module.outline.code.binary_search_by_key(&section, |code| code.0) else { continue };
            module.placed.insert(section, address);
            self.real_code.insert((id.device, address), (id, section, module.outline.code[found].1));
        }
    }

    pub fn unload(&mut self, id: ModuleId) {
        self.loaded.remove(&id);
        self.real_code.retain(|_, (module, ..)| *module != id);
    }

    pub fn want_kernel(&mut self, name: &str, device: &mut dyn Device) {
        let kernel = fingerprint(name);
        if self.wanted_kernels.insert(kernel) {
            let holders =
                self.loaded.iter().filter(|(_, module)| module.outline.kernels.iter().any(|found| found.1 == kernel));
            for id in holders.map(|(&id, _)| id).collect::<Vec<_>>() {
                self.publish(id, device);
            }
        }
    }

    fn publish(&mut self, id: ModuleId, device: &mut dyn Device) -> Option<usize> {
        let module = self.loaded.get(&id)?;
        if module.image.is_some() || module.unreadable {
            return module.image;
        }
        let added = device.image(id, false).and_then(|bytes| self.add_image(bytes));
        let image =
            added.map_err(|error| self.complaints.push(format!("a GPU module has no symbols: {error}"))).ok().flatten();
        let module = self.loaded.get_mut(&id)?;
        (module.image, module.unreadable) = (image, image.is_none());
        image
    }

    /// The module and section at a real address, and the offset in the section.
    fn section_at(&self, on: u32, real: u64) -> Option<(ModuleId, u32, u64)> {
        let (&(_, start), &(id, section, size)) = self.real_code.range((on, 0)..=(on, real)).next_back()?;
        (real - start < size).then_some((id, section, real - start))
    }

    pub fn is_code(&self, on: u32, real: u64) -> bool {
        self.section_at(on, real).is_some()
    }

    /// What is at a real address. This publishes its module.
    pub fn code_at(&mut self, on: u32, real: u64, device: &mut dyn Device) -> Option<Code> {
        let (id, section, within) = self.section_at(on, real)?;
        let number = self.publish(id, device)?;
        let image = self.images[number].clone();
        let section = image.cubin.sections.binary_search_by_key(&section, |section| section.index).ok()?;
        Some(Code { offset: image.cubin.sections[section].range.start + within, image, number })
    }

    /// Each loaded copy of the code at a stable address, as (device, real address).
    pub fn real_addresses(&self, address: u64) -> Vec<(u32, u64)> {
        let Some(Address::Code { image, offset }) = Address::decode(address) else { return Vec::new() };
        let Some(section) = self.images.get(image).and_then(|image| image.cubin.section_at(offset)) else {
            return Vec::new();
        };
        let copies = self.loaded.iter().filter(|(_, module)| module.image == Some(image));
        copies
            .filter_map(|(id, module)| {
                Some((id.device, module.placed.get(&section.index)? + (offset - section.range.start)))
            })
            .collect()
    }

    /// The real addresses of an image's variables, by symbol, on device `on` if it is loaded there.
    pub fn variables(&mut self, image: usize, on: Option<u32>, device: &mut dyn Device) -> Result<&[u64]> {
        let copies = self.loaded.iter_mut().filter(|(_, module)| module.image == Some(image));
        let (&id, module) = copies
            .min_by_key(|(id, _)| Some(id.device) != on)
            .ok_or_else(|| Error::unavailable("a module that is not loaded"))?;
        if module.variables.is_none() {
            module.variables = Some(cubin::variable_addresses(&device.image(id, true)?)?);
        }
        Ok(module.variables.as_deref().unwrap_or_default())
    }
}
