//! The loaded modules, and the map between their real addresses and the stable ones that the client sees.
//!
//! Real addresses appear only at a function's first use, and differ by device. So each distinct cubin becomes one
//! *image* with a range of its own, published once, however often and wherever it is loaded.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;

use crate::cubin::Cubin;
use crate::device::{Device, ModuleId};
use crate::image::{Code, Image};
use crate::place::names_function;
use crate::window::{Address, MAX_IMAGES};
use crate::{Error, Launches, Result};
use cuda_code::cubin::{self, ManagedVariable, Outline};
use cuda_code::ids::SectionIndex;
use cuda_code::sass::{Effect, Region};

#[derive(Debug)]
struct Module {
    outline: Outline,
    /// Real addresses by section index.
    placed: HashMap<SectionIndex, u64>,
    image: Option<usize>,
    unreadable: bool,
    variables: Option<Vec<u64>>,
}

impl Module {
    /// The sections and real addresses of its kernels that are in use, and have that name unless it is empty.
    fn placed_kernels(&self, wanted: &str) -> impl Iterator<Item = (SectionIndex, u64)> {
        self.outline.kernels.iter().filter_map(move |(section, name)| {
            Some((*section, *self.placed.get(section)?)).filter(|_| wanted.is_empty() || names_function(name, wanted))
        })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Modules {
    images: Vec<Rc<Image>>,
    by_contents: HashMap<u64, usize>,
    loaded: BTreeMap<ModuleId, Module>,
    /// By device and real address: the module, the section and its size.
    real_code: BTreeMap<(u32, u64), (ModuleId, SectionIndex, u64)>,
    wanted_kernels: HashSet<String>,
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
    /// Unless `name` is empty, only the kernels of that name count.
    pub fn kernel_starts(&self, which: Launches, name: &str) -> impl Iterator<Item = (u32, u64)> {
        let modules = self
            .loaded
            .iter()
            .filter(move |(_, module)| if module.outline.is_system { which.system } else { which.application });
        modules.flat_map(move |(id, module)| {
            module.placed_kernels(name).map(move |(section, real)| {
                let prologue = || {
                    let image = &self.images[module.image?];
                    let start = image.cubin.sections.iter().find(|found| found.index == section)?.range.start;
                    image.shadow.bodies[image.cubin.function_index(start)?].checked_sub(start)
                };
                (id.device, real + prologue().unwrap_or(0))
            })
        })
    }

    /// Where the program's code in use can write to those regions, as (device, real address).
    /// Unless `kernel` is empty, only modules in which a kernel of that name is in use count. They are published.
    pub fn stores(&mut self, regions: &[Region], kernel: &str, device: &mut dyn Device) -> BTreeSet<(u32, u64)> {
        let modules = self.loaded.iter().filter(|(_, module)| !regions.is_empty() && !module.outline.is_system);
        let in_use: Vec<ModuleId> =
            modules.filter(|(_, module)| module.placed_kernels(kernel).next().is_some()).map(|(&id, _)| id).collect();
        let mut places = BTreeSet::new();
        for id in in_use {
            let Some(image) = self.publish(id, device) else { continue };
            let (cubin, module) = (&self.images[image].cubin, &self.loaded[&id]);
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
                places.extend(stores.map(|(offset, _)| (id.device, start + (offset - section.range.start))));
            }
        }
        places
    }

    /// Each with its module and its real address, which is 0 until it has one.
    pub fn managed_variables(&self, device: &mut dyn Device) -> Vec<(ModuleId, ManagedVariable, u64)> {
        let holders = self.loaded.iter().filter(|(_, module)| !module.outline.managed.is_empty());
        let found = holders.flat_map(|(&id, module)| {
            let addresses =
                device.image(id, true).and_then(|image| Ok(cubin::variable_addresses(&image)?)).unwrap_or_default();
            module
                .outline
                .managed
                .iter()
                .map(move |variable| (id, variable.clone(), addresses.get(variable.symbol).copied().unwrap_or(0)))
        });
        found.collect()
    }

    pub fn add_image(&mut self, bytes: Vec<u8>, device: &dyn Device) -> Result<Option<usize>> {
        let key = BuildHasherDefault::<DefaultHasher>::default().hash_one(&bytes);
        if let Some(&known) = self.by_contents.get(&key) {
            return Ok(Some(known));
        }
        let (mut cubin, number) = (Cubin::parse(bytes)?, self.images.len());
        cubin.0.move_sources(|path| device.source_copy(path));
        if cubin.sections.is_empty() {
            return Ok(None);
        }
        if number == MAX_IMAGES {
            return Err(Error::cubin("too many are loaded"));
        }
        self.images.push(Image::new(cubin, number)?.into());
        self.by_contents.insert(key, number);
        Ok(Some(number))
    }

    pub fn load(&mut self, id: ModuleId, outline: Outline, device: &mut dyn Device) {
        let placed: Vec<_> = outline.code.iter().map(|section| (section.index.0, section.address)).collect();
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
            let section = SectionIndex(section);
            let Ok(found) = module.outline.code.binary_search_by_key(&section, |code| code.index) else { continue };
            module.placed.insert(section, address);
            self.real_code.insert((id.device, address), (id, section, module.outline.code[found].size));
        }
    }

    pub fn unload(&mut self, id: ModuleId) {
        self.loaded.remove(&id);
        self.real_code.retain(|_, (module, ..)| *module != id);
    }

    pub fn want_kernel(&mut self, name: &str, device: &mut dyn Device) {
        if self.wanted_kernels.insert(name.into()) {
            let holders =
                self.loaded.iter().filter(|(_, module)| module.outline.kernels.iter().any(|found| found.1 == name));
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
        let added = device.image(id, false).and_then(|bytes| self.add_image(bytes, device));
        let image =
            added.map_err(|error| self.complaints.push(format!("a GPU module has no symbols: {error}"))).ok().flatten();
        let module = self.loaded.get_mut(&id)?;
        (module.image, module.unreadable) = (image, image.is_none());
        image
    }

    /// The module and section at a real address, and the offset in the section.
    fn section_at(&self, on: u32, real: u64) -> Option<(ModuleId, SectionIndex, u64)> {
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

    pub fn placed_sections(&self, image: usize, on: u32) -> Vec<(u32, u64)> {
        let copies = self.loaded.iter().filter(|(id, module)| module.image == Some(image) && id.device == on);
        copies.flat_map(|(_, module)| module.placed.iter().map(|(section, &address)| (section.0, address))).collect()
    }

    /// An image as it is on device `on`, with real addresses in it.
    pub fn relocated_image(&self, image: usize, on: u32, device: &mut dyn Device) -> Result<Vec<u8>> {
        let copy = self.loaded.iter().find(|(id, module)| module.image == Some(image) && id.device == on);
        device.image(*copy.ok_or_else(|| Error::unavailable("a module that is not loaded"))?.0, true)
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
