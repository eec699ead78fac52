//! The images that exist, and when one is freed.
//!
//! An autotuner loads and unloads thousands of distinct cubins. An image that no module uses is kept for a while,
//! because the same cubin is often loaded again. Then it is *retired*: all of it is freed but its shadow, which a
//! client may still read. The shadow is freed when the owner of the list releases it. Numbers are never used again.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;

use bytes::Bytes;

use super::code::Code;
use super::image::Image;
use super::lost_sources::{FoundSources, ProgramStrings};
use super::triton_cache::TritonCache;
use crate::cubin::Cubin;
use crate::error::{Error, Result};
use crate::view::shadow::{Dialect, Shadow};
use crate::view::window::MAX_IMAGES;
use crate::waiting::run_beside;

/// How many images are kept although no loaded module uses them.
const MOST_UNUSED: usize = 64;

#[derive(Debug, Clone)]
struct Kept {
    image: Rc<Image>,
    fingerprint: u64,
    /// It is one of the program's own cubins, or has a breakpoint built in. Its addresses must hold whenever it is loaded.
    is_permanent: bool,
    /// This replaces the image's own shadow if the dialect has changed since that was made.
    retranslated: Option<Rc<[u8]>>,
    found_sources: Rc<FoundSources>,
}

impl Kept {
    fn shadow(&self) -> &[u8] {
        self.retranslated.as_deref().unwrap_or(&self.image.shadow.elf)
    }
}

#[derive(Debug, Default, Clone)]
pub(crate) struct Images {
    kept: BTreeMap<usize, Kept>,
    by_fingerprint: HashMap<u64, usize>,
    /// The kept images that no loaded module uses, oldest first.
    unused: VecDeque<usize>,
    retired_shadows: BTreeMap<usize, Rc<[u8]>>,
    /// How many images there have ever been.
    count: usize,
    dialect: Dialect,
    program: Option<Rc<dyn ProgramStrings>>,
    triton_cache: TritonCache,
}

impl Images {
    /// Returns the number of the image with these contents, which is made if need be. A cubin with no code gets none.
    /// `source_copy` says where the source of GPU state keeps its own copy of a source file.
    pub fn add(&mut self, bytes: Bytes, source_copy: impl Fn(&str) -> Option<String>) -> Result<Option<usize>> {
        let fingerprint = BuildHasherDefault::<DefaultHasher>::default().hash_one(&bytes);
        if let Some(&known) = self.by_fingerprint.get(&fingerprint) {
            self.unused.retain(|&number| number != known);
            return Ok(Some(known));
        }
        let (mut cubin, number) = (run_beside(|| cuda_code::cubin::Cubin::parse(bytes))?, self.count);
        let caches = || self.program.as_ref().map(|program| program.triton_caches()).unwrap_or_default();
        let notes = self.triton_cache.describe(&mut cubin, &source_copy, caches);
        let found = self.program.as_ref().map(|program| FoundSources::search(&cubin, &**program));
        let found_sources = Rc::new(found.unwrap_or_default());
        cubin.move_sources(|path| source_copy(path).or_else(|| found_sources.copy_of(path)));
        if cubin.sections.is_empty() {
            return Ok(None);
        }
        if number == MAX_IMAGES {
            return Err(Error::cubin("too many are loaded"));
        }
        let mut image = Image::new(Cubin(cubin), number, self.dialect)?;
        image.notes = notes;
        let image = Rc::new(image);
        self.kept.insert(number, Kept { image, fingerprint, is_permanent: false, retranslated: None, found_sources });
        self.by_fingerprint.insert(fingerprint, number);
        self.count += 1;
        Ok(Some(number))
    }

    pub fn look_for_sources_in(&mut self, program: Rc<dyn ProgramStrings>) {
        self.program = Some(program);
    }

    /// The copy of a source that was found in the program. A program may compile different texts under one name, and
    /// then that name leads to none of them.
    pub fn found_source(&self, path: &str) -> Option<String> {
        let copy = self.kept.values().find_map(|kept| kept.found_sources.copy_of(path))?;
        let text = std::fs::read(&copy).ok();
        let agrees = |kept: &Kept| match kept.found_sources.copy_of(path) {
            Some(other) => std::fs::read(other).ok() == text,
            None => kept.image.cubin.lines.files.iter().all(|file| file != path),
        };
        self.kept.values().all(agrees).then_some(copy)
    }

    /// No client may be reading a shadow while the dialect changes.
    pub fn set_dialect(&mut self, dialect: Dialect) -> Result<()> {
        if std::mem::replace(&mut self.dialect, dialect) != dialect {
            for (&number, kept) in &mut self.kept {
                let cubin = &kept.image.cubin;
                kept.retranslated = Some(run_beside(|| Shadow::in_dialect(cubin, number, dialect))?.elf.into());
            }
        }
        Ok(())
    }

    pub fn make_permanent(&mut self, number: usize) {
        self.kept.entry(number).and_modify(|kept| kept.is_permanent = true);
        self.unused.retain(|&other| other != number);
    }

    pub fn is_permanent(&self, number: usize) -> bool {
        self.kept.get(&number).is_some_and(|kept| kept.is_permanent)
    }

    /// Notes that no loaded module uses the image any more.
    pub fn mark_unused(&mut self, number: usize) {
        if self.kept.get(&number).is_some_and(|kept| !kept.is_permanent) && !self.unused.contains(&number) {
            self.unused.push_back(number);
        }
    }

    /// Retires the oldest unused images, if there are too many.
    pub fn retire_surplus(&mut self) {
        for number in self.unused.drain(..self.unused.len().saturating_sub(MOST_UNUSED)) {
            if let Some(kept) = self.kept.remove(&number) {
                self.by_fingerprint.remove(&kept.fingerprint);
                self.retired_shadows.insert(number, kept.shadow().into());
            }
        }
    }

    pub fn get(&self, number: usize) -> Option<&Rc<Image>> {
        self.kept.get(&number).map(|kept| &kept.image)
    }

    /// Offset 0 of each kept image whose number is `first` or more.
    pub fn starts_from(&self, first: usize) -> impl Iterator<Item = Code> {
        self.kept.range(first..).map(|(&number, kept)| Code { image: kept.image.clone(), number, offset: 0 })
    }

    /// How many images there have ever been, which is also the number of the next one.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Returns `None` for a shadow that has been released.
    pub fn shadow(&self, number: usize) -> Option<&[u8]> {
        let retired = || self.retired_shadows.get(&number).map(|shadow| &**shadow);
        self.kept.get(&number).map(Kept::shadow).or_else(retired)
    }

    pub fn retired_shadows(&self) -> impl Iterator<Item = usize> {
        self.retired_shadows.keys().copied()
    }

    pub fn release_shadow(&mut self, number: usize) {
        self.retired_shadows.remove(&number);
    }
}
