//! How shadows reach the client: through the debuggers' interface for just-in-time compilers.

pub mod addresses;
pub mod interface;
mod jit;
mod own_jits;
mod vdso;

use gpu_target::Gpu;
use jit::JitList;
use own_jits::OwnJits;
pub use vdso::Vdso;

use crate::host::Tracer;

/// How the client comes to read the replacement vDSO.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum Delivery {
    #[default]
    InPlaceOfVdso,
    /// gdb does not look for a vDSO after an exec, so there it gets the same file as a library.
    AsLibrary,
}

#[derive(Debug, Default, Clone)]
pub struct Publisher {
    list: JitList,
    vdso: Option<Vdso>,
    delivery: Delivery,
    /// This is present while the client needs the program's own lists relayed.
    own_jits: Option<OwnJits>,
}

impl Publisher {
    pub(super) fn for_process(tracer: &Tracer, pid: i32) -> Self {
        Self { vdso: tracer.memory(pid).ok().and_then(|memory| Vdso::describing(pid, memory)), ..Self::default() }
    }

    pub(super) fn for_file() -> anyhow::Result<Self> {
        Ok(Self { vdso: Some(Vdso::bare()?), ..Self::default() })
    }

    pub fn vdso(&self) -> Option<&Vdso> {
        self.vdso.as_ref()
    }

    /// The replacement vDSO, if it stands in for the real one.
    pub fn vdso_in_place(&self) -> Option<&Vdso> {
        self.vdso().filter(|_| self.delivery == Delivery::InPlaceOfVdso)
    }

    pub fn offers_vdso_as_library(&self) -> bool {
        self.delivery == Delivery::AsLibrary
    }

    /// gdb reads the whole list of shadows only at its start. Of those that a library brings, it hears one at a time.
    pub fn offer_vdso_as_library(&mut self) {
        (self.delivery, self.list) = (Delivery::AsLibrary, JitList::default());
    }

    /// Says whether the client has its breakpoint on the anchor.
    pub fn set_watched(&mut self, is_watched: bool) {
        self.list.set_watched(is_watched);
    }

    pub(super) fn publish_all(&mut self, gpu: &Gpu) {
        self.list.publish_all(gpu);
    }

    pub(super) fn has_unpublished(&self, gpu: &Gpu) -> bool {
        self.list.has_unpublished(gpu)
    }

    pub(super) fn publish_next(&mut self, gpu: &mut Gpu) {
        self.list.publish_next(gpu);
        self.release_retired(gpu);
    }

    pub(super) fn release_retired(&self, gpu: &mut Gpu) {
        self.list.release_retired(gpu);
    }

    /// Reads up to `length` bytes at a [published](addresses::is_published) address.
    pub fn read(&self, address: u64, length: usize, gpu: &Gpu) -> Option<Vec<u8>> {
        self.list.read(address, length, gpu, self.vdso())
    }

    pub(super) fn relays_own_jits(&self) -> bool {
        self.own_jits.is_some()
    }

    pub(super) fn relay_own_jits(&mut self, tracer: &mut Tracer, pid: i32) {
        self.own_jits.get_or_insert_default().search(tracer, pid, &mut self.list);
    }

    pub(super) fn on_library_load(&mut self, tracer: &mut Tracer, pid: i32) {
        if let Some(own_jits) = &mut self.own_jits {
            own_jits.search(tracer, pid, &mut self.list);
        }
    }

    pub(super) fn on_hook(&mut self, tracer: &Tracer, pid: i32, address: u64) {
        if let Some(own_jits) = &self.own_jits {
            own_jits.on_hook(tracer, pid, address, &mut self.list);
        }
    }

    pub(super) fn forget_client(&mut self, gpu: &Gpu) {
        *self = Self { vdso: self.vdso.take(), ..Self::default() };
        self.publish_all(gpu);
    }
}
