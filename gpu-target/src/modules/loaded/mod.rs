//! The modules that are loaded, and where their code is.

mod gates;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use bytes::Bytes;
use cuda_code::cubin::{self, ManagedVariable, Outline};
use cuda_code::ids::{DeviceAddress, SectionIndex};
use cuda_code::names;
use cuda_code::rewrite::{self, CodeMap};
use cuda_code::sass::{Effect, Region};

use super::code::Code;
use super::images::Images;
use super::lost_sources::ProgramStrings;
use super::previews::Previews;
use super::wanted_kernels::WantedKernels;
use crate::device::interface::Device;
use crate::device::types::ModuleId;
use crate::error::{Error, Result};
use crate::view::shadow::Dialect;
use crate::view::window::Address;

/// Which launches stop at their first line.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Launches {
    /// The program's and its libraries'.
    pub application: bool,
    /// The driver's own, such as those of `cudaMemset`.
    pub system: bool,
}

impl Launches {
    pub(crate) const APPLICATION: Self = Self { application: true, system: false };
}

/// Whether a module has an image. Making one is slow, so it waits until the module matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Translation {
    NotTried,
    Image(usize),
    /// The cubin cannot be read, or has no code.
    Impossible,
}

#[derive(Debug)]
struct Module {
    outline: Outline,
    /// The real address of each section that has one.
    placed: HashMap<SectionIndex, u64>,
    /// This is read when an address in the module is first mapped.
    code_map: Option<CodeMap>,
    translation: Translation,
    /// The real addresses of its variables by symbol, once they have been asked for.
    variables: Option<Vec<u64>>,
}

impl Module {
    fn image(&self) -> Option<usize> {
        if let Translation::Image(number) = self.translation { Some(number) } else { None }
    }

    /// The sections and real addresses of its kernels that are in use, and have that name unless it is empty.
    fn placed_kernels(&self, wanted: &str) -> impl Iterator<Item = (SectionIndex, u64)> {
        self.outline.kernels.iter().filter_map(move |(section, name)| {
            Some((*section, *self.placed.get(section)?))
                .filter(|_| wanted.is_empty() || names::is_name_of(wanted, name))
        })
    }
}

#[derive(Debug, Clone, Copy)]
struct PlacedSection {
    module: ModuleId,
    index: SectionIndex,
    size: u64,
}

/// Takes a rewriter's changes out of an image, so that users see the code that they compiled.
fn as_compiled(image: Bytes) -> Result<(Bytes, CodeMap)> {
    let restored = if rewrite::is_rewritten(&image) { rewrite::restore(&image).map_err(Error::cubin)? } else { None };
    Ok(restored.map_or((image, CodeMap::default()), |(original, code_map)| (original.into(), code_map)))
}

#[derive(Debug, Default)]
pub(crate) struct Modules {
    images: Images,
    loaded: BTreeMap<ModuleId, Module>,
    /// The sections that have a real address, by that address.
    sections: BTreeMap<DeviceAddress, PlacedSection>,
    wanted_kernels: WantedKernels,
    previews: Previews,
    /// The mangled names of the program's kernels that have come into use, until they are taken.
    new_kernels: BTreeSet<String>,
    /// Why modules got no image, for the user to hear.
    complaints: Vec<String>,
}

impl Modules {
    /// Returns the same images with nothing loaded, which is how a forked child starts.
    pub fn images_only(&self) -> Self {
        let mut images = self.images.clone();
        self.loaded.values().filter_map(Module::image).for_each(|number| images.mark_unused(number));
        Self { images, wanted_kernels: self.wanted_kernels.clone(), previews: self.previews.clone(), ..Self::default() }
    }

    pub fn images(&self) -> &Images {
        &self.images
    }

    pub fn release_shadow(&mut self, number: usize) {
        self.images.release_shadow(number);
    }

    pub fn set_dialect(&mut self, dialect: Dialect) {
        if let Err(error) = self.images.set_dialect(dialect) {
            self.complaints.push(format!("small floats may be shown wrongly: {error}"));
        }
    }

    pub fn look_for_sources_in(&mut self, program: Rc<dyn ProgramStrings>) {
        self.images.look_for_sources_in(program);
    }

    pub fn take_complaints(&mut self) -> Vec<String> {
        std::mem::take(&mut self.complaints)
    }

    /// Makes an image of a cubin that is not loaded yet, and keeps it for good.
    pub fn expect(&mut self, cubin: Bytes, device: &dyn Device) -> Result<()> {
        if let Some(number) = self.images.add(cubin, |path| device.source_copy(path))? {
            self.images.make_permanent(number);
        }
        Ok(())
    }

    /// Looks at a cubin that the program is about to load. Returns the number of its image if a breakpoint may need one.
    pub fn preview(&mut self, cubin: &[u8], device: &dyn Device) -> Result<Option<usize>> {
        let outline = Outline::parse(cubin)?;
        self.previews.add(&outline);
        if !outline.has_lines && !self.wanted_kernels.are_in(&outline) {
            return Ok(None);
        }
        let number = self.images.add(Bytes::copy_from_slice(cubin), |path| device.source_copy(path))?;
        // A dormant driver does not tell of unloads.
        if let Some(number) = number.filter(|&number| self.copies_of(number).next().is_none()) {
            self.images.mark_unused(number);
            self.images.retire_surplus();
        }
        Ok(number)
    }

    /// Notes a cubin that the program is about to load, with no look for breakpoints in it.
    pub fn note_preview(&mut self, cubin: &[u8]) -> Result<()> {
        self.previews.add(&Outline::parse(cubin)?);
        Ok(())
    }

    /// Whether every module that the devices have told of had a [`Self::preview`].
    pub fn were_all_previewed(&self) -> bool {
        self.previews.are_complete()
    }

    pub fn keep_image(&mut self, image: usize) {
        self.images.make_permanent(image);
    }

    pub fn load(&mut self, id: ModuleId, outline: Outline, device: &mut dyn Device) {
        self.previews.note_load(&outline);
        let placed: Vec<_> = outline.code.iter().map(|section| (section.index, section.address)).collect();
        let is_wanted = outline.has_lines || self.wanted_kernels.are_in(&outline);
        let (code_map, translation) = (None, Translation::NotTried);
        self.loaded.insert(id, Module { outline, placed: HashMap::new(), code_map, translation, variables: None });
        self.place(id, placed);
        if is_wanted {
            self.translate(id, device);
        }
    }

    /// Notes the real addresses that sections have been given.
    pub fn place(&mut self, id: ModuleId, sections: impl IntoIterator<Item = (SectionIndex, u64)>) {
        let Some(module) = self.loaded.get_mut(&id) else { return };
        module.variables = None;
        let mut new = HashSet::new();
        for (index, address) in sections.into_iter().filter(|(_, address)| *address != 0) {
            let Ok(found) = module.outline.code.binary_search_by_key(&index, |section| section.index) else { continue };
            module.placed.insert(index, address);
            let section = PlacedSection { module: id, index, size: module.outline.code[found].size };
            self.sections.insert(DeviceAddress { device: id.device, address }, section);
            new.insert(index);
        }
        let kernels =
            module.outline.kernels.iter().filter(|(section, _)| new.contains(section) && !module.outline.is_system);
        self.new_kernels.extend(kernels.map(|(_, name)| name.clone()));
    }

    pub fn take_new_kernels(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.new_kernels)
    }

    pub fn unload(&mut self, id: ModuleId) {
        let image = self.loaded.remove(&id).and_then(|module| module.image());
        self.sections.retain(|_, section| section.module != id);
        if let Some(number) = image.filter(|&number| self.copies_of(number).next().is_none()) {
            self.images.mark_unused(number);
            self.images.retire_surplus();
        }
    }

    /// Makes images of the modules that define this kernel, now and whenever one is loaded.
    pub fn want_kernel(&mut self, name: &str, device: &mut dyn Device) {
        if self.wanted_kernels.add_mangled(name) {
            self.translate_wanted(device);
        }
    }

    /// Makes images of the modules with a kernel that one of a user's names may mean, now and whenever one is loaded.
    pub fn want_names(&mut self, names: &[String], device: &mut dyn Device) {
        if self.wanted_kernels.set_typed(names) {
            self.translate_wanted(device);
        }
    }

    fn translate_wanted(&mut self, device: &mut dyn Device) {
        let untried = self.loaded.iter().filter(|(_, module)| module.translation == Translation::NotTried);
        let wanted = untried.filter(|(_, module)| self.wanted_kernels.are_in(&module.outline));
        for id in wanted.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.translate(id, device);
        }
    }

    /// Returns the number of a module's image, which is made at the first call.
    fn translate(&mut self, id: ModuleId, device: &mut dyn Device) -> Option<usize> {
        let module = self.loaded.get_mut(&id)?;
        if module.translation == Translation::NotTried {
            let bytes = device.shared_image(id, false).and_then(as_compiled).map(|(bytes, code_map)| {
                module.code_map = Some(code_map);
                bytes
            });
            module.translation = match bytes.and_then(|bytes| self.images.add(bytes, |path| device.source_copy(path))) {
                Ok(number) => number.map_or(Translation::Impossible, Translation::Image),
                Err(error) => {
                    self.complaints.push(format!("a GPU module has no symbols: {error}"));
                    Translation::Impossible
                }
            };
        }
        module.image()
    }

    fn copies_of(&self, image: usize) -> impl Iterator<Item = (ModuleId, &Module)> {
        self.loaded.iter().filter(move |(_, module)| module.image() == Some(image)).map(|(&id, module)| (id, module))
    }

    /// The section that holds a real address, and the offset in it.
    fn section_at(&self, place: DeviceAddress) -> Option<(PlacedSection, u64)> {
        let (start, &section) = self.sections.range(DeviceAddress { address: 0, ..place }..=place).next_back()?;
        let offset = place.address - start.address;
        (offset < section.size).then_some((section, offset))
    }

    pub fn is_empty(&self) -> bool {
        self.loaded.is_empty()
    }

    pub fn is_code(&self, place: DeviceAddress) -> bool {
        self.section_at(place).is_some()
    }

    /// Turns an address that the device reported into the one that the instruction would have had with no rewriting.
    pub fn original_address(&mut self, place: DeviceAddress, device: &mut dyn Device) -> u64 {
        self.in_code_map(place, device, |map, section, start, offset| start + map.to_original(section, offset))
            .unwrap_or(place.address)
    }

    /// The reverse of [`Self::original_address`], for an address that goes to the device.
    pub fn loaded_address(&self, place: DeviceAddress) -> u64 {
        let mapped = self.section_at(place).and_then(|(section, offset)| {
            let code_map = self.loaded.get(&section.module)?.code_map.as_ref()?;
            Some(place.address - offset + code_map.to_rewritten(section.index, offset))
        });
        mapped.unwrap_or(place.address)
    }

    /// Whether an address that the device reported lies among the instructions that a rewriter has added.
    pub fn is_in_trampoline(&mut self, place: DeviceAddress, device: &mut dyn Device) -> bool {
        self.in_code_map(place, device, |map, section, _, offset| map.is_added(section, offset)).unwrap_or(false)
    }

    /// Whether any module whose addresses have been mapped was rewritten.
    pub fn has_trampolines(&self) -> bool {
        self.loaded.values().any(|module| module.code_map.as_ref().is_some_and(|map| !map.is_identity()))
    }

    /// `look` gets the map of the module at `place`, the section, the section's address and the offset in it.
    fn in_code_map<T>(
        &mut self,
        place: DeviceAddress,
        device: &mut dyn Device,
        look: impl FnOnce(&CodeMap, SectionIndex, u64, u64) -> T,
    ) -> Option<T> {
        let (section, offset) = self.section_at(place)?;
        let code_map = self.loaded.get_mut(&section.module)?.code_map.get_or_insert_with(|| {
            // Where the image cannot be read at all, translating it says so.
            let image = device.shared_image(section.module, false).unwrap_or_default();
            let found = if rewrite::is_rewritten(&image) { rewrite::code_map(&image) } else { Ok(None) };
            found
                .unwrap_or_else(|error| {
                    self.complaints.push(format!("addresses in a GPU module may be shown wrongly: {error}"));
                    None
                })
                .unwrap_or_default()
        });
        Some(look(code_map, section.index, place.address - offset, offset))
    }

    /// What is at a stable address.
    pub fn code(&self, address: u64) -> Option<Code> {
        let Address::Code { image: number, offset } = Address::decode(address)? else { return None };
        let image = self.images.get(number).filter(|image| image.cubin.section_at(offset).is_some())?.clone();
        Some(Code { image, number, offset })
    }

    /// What is at a real address. This makes an image of its module.
    pub fn code_at(&mut self, place: DeviceAddress, device: &mut dyn Device) -> Option<Code> {
        let (section, within) = self.section_at(place)?;
        let number = self.translate(section.module, device)?;
        let image = self.images.get(number)?.clone();
        // A routine that checks share lies past the original code, and has no place in it.
        let offset = image.cubin.section(section.index)?.range.clone().nth(within as usize)?;
        Some(Code { offset, image, number })
    }

    /// Finds each loaded copy of the code at a stable address.
    pub fn real_addresses(&self, address: u64) -> Vec<DeviceAddress> {
        let Some(code) = self.code(address) else { return Vec::new() };
        let Some(section) = code.image.cubin.section_at(code.offset) else { return Vec::new() };
        let copies = self.copies_of(code.number).filter_map(|(id, module)| {
            let address = module.placed.get(&section.index)? + (code.offset - section.range.start);
            Some(DeviceAddress { device: id.device, address })
        });
        copies.collect()
    }

    /// Finds the first statement of each kernel in use, or of those called `name` unless that is empty.
    /// No image is made for this, so a kernel that has none is given by its first instruction.
    pub fn kernel_starts(&self, which: Launches, name: &str) -> impl Iterator<Item = DeviceAddress> {
        let is_wanted = move |module: &Module| if module.outline.is_system { which.system } else { which.application };
        self.loaded.iter().filter(move |(_, module)| is_wanted(module)).flat_map(move |(id, module)| {
            module.placed_kernels(name).map(move |(section, real)| {
                let prologue = || {
                    let image = self.images.get(module.image()?)?;
                    let start = image.cubin.section(section)?.range.start;
                    image.shadow.bodies[image.cubin.function_index(start)?].checked_sub(start)
                };
                DeviceAddress { device: id.device, address: real + prologue().unwrap_or(0) }
            })
        })
    }

    /// Finds the instructions in use that can write to those regions, and makes images of their modules. Unless
    /// `kernel` is empty, only modules in which a kernel of that name is in use count.
    pub fn stores(&mut self, regions: &[Region], kernel: &str, device: &mut dyn Device) -> BTreeSet<DeviceAddress> {
        let modules = self.loaded.iter().filter(|(_, module)| !regions.is_empty() && !module.outline.is_system);
        let in_use: Vec<ModuleId> =
            modules.filter(|(_, module)| module.placed_kernels(kernel).next().is_some()).map(|(&id, _)| id).collect();
        let mut places = BTreeSet::new();
        for id in in_use {
            let Some(image) = self.translate(id, device).and_then(|number| self.images.get(number)) else { continue };
            let (cubin, module) = (&image.cubin, &self.loaded[&id]);
            let others: HashSet<SectionIndex> = &module.placed_kernels("").map(|found| found.0).collect::<HashSet<_>>()
                - &module.placed_kernels(kernel).map(|found| found.0).collect();
            for section in cubin.sections.iter().filter(|section| !others.contains(&section.index)) {
                let Some(start) = module.placed.get(&section.index) else { continue };
                let accesses = cubin
                    .instructions(section.range.clone())
                    .filter_map(|(offset, found)| Some((offset, found.access()?)));
                let stores = accesses.filter(|(_, access)| {
                    access.effect != Effect::Load
                        && (access.region == Region::Generic || regions.contains(&access.region))
                });
                places.extend(stores.map(|(offset, _)| DeviceAddress {
                    device: id.device,
                    address: start + (offset - section.range.start),
                }));
            }
        }
        places
    }

    /// Lists each `__managed__` variable with its module and its real address, which is 0 until it has one.
    pub fn managed_variables(&self, device: &mut dyn Device) -> Result<Vec<(ModuleId, ManagedVariable, u64)>> {
        let mut found = Vec::new();
        for (&id, module) in self.loaded.iter().filter(|(_, module)| !module.outline.managed.is_empty()) {
            let addresses = cubin::variable_addresses(&device.shared_image(id, true)?)?;
            let address_of = |variable: &ManagedVariable| addresses.get(variable.symbol).copied().unwrap_or(0);
            found.extend(module.outline.managed.iter().map(|variable| (id, variable.clone(), address_of(variable))));
        }
        Ok(found)
    }

    /// The real address of each section of an image that has one on device `on`.
    pub fn placed_sections(&self, image: usize, on: u32) -> Vec<(SectionIndex, u64)> {
        self.copies_of(image).filter(|(id, _)| id.device == on).flat_map(|(_, module)| module.placed.clone()).collect()
    }

    /// An image as it is on device `on`, with real addresses in it.
    pub fn relocated_image(&self, image: usize, on: u32, device: &mut dyn Device) -> Result<Bytes> {
        let copy = self.copies_of(image).find(|(id, _)| id.device == on);
        let id = copy.ok_or_else(|| Error::unavailable("a module that is not loaded"))?.0;
        Ok(as_compiled(device.shared_image(id, true)?)?.0)
    }

    /// The real addresses of an image's variables, by symbol, on device `on` if it is loaded there.
    pub fn variables(&mut self, image: usize, on: Option<u32>, device: &mut dyn Device) -> Result<&[u64]> {
        let copies = self.loaded.iter_mut().filter(|(_, module)| module.image() == Some(image));
        let (&id, module) = copies
            .min_by_key(|(id, _)| Some(id.device) != on)
            .ok_or_else(|| Error::unavailable("a module that is not loaded"))?;
        if module.variables.is_none() {
            module.variables = Some(cubin::variable_addresses(&device.shared_image(id, true)?)?);
        }
        Ok(module.variables.as_deref().unwrap_or_default())
    }
}
