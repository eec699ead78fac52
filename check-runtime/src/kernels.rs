//! What is known of each kernel that the program launches, by the driver's handle.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use check_layout::parameter::{Plan, is_added};
use check_layout::question::Topic;
use check_layout::ring::mix_bytes;

use crate::foreign::driver::{self, Handle};
use crate::foreign::stub;
use crate::settings::lock;

static KERNELS: Mutex<BTreeMap<Handle, Arc<Kernel>>> = Mutex::new(BTreeMap::new());

/// A parameter's offset and size.
pub type Place = (u32, u32);

#[derive(Debug)]
pub struct Kernel {
    name: Vec<u8>,
    pub name_hash: u64,
    /// The parameters that the program knows of.
    pub parameters: Vec<Place>,
    pub added: Option<Place>,
    /// There is none if the stub has gone.
    pub plan: Option<Plan>,
    pub static_shared: u32,
    told_gaps: Mutex<BTreeSet<&'static str>>,
}

/// Takes the added parameter off a kernel's list, if it has one.
pub fn split_off_added(parameters: &mut Vec<Place>) -> Option<Place> {
    let end = parameters.iter().rev().nth(1).map_or(0, |(offset, size)| offset + size);
    parameters.pop_if(|&mut (offset, size)| is_added(end, offset, size))
}

/// Returns `None` if the driver does not know the handle.
pub fn find(handle: Handle) -> Option<Arc<Kernel>> {
    if let Some(known) = lock(&KERNELS).get(&handle) {
        return Some(known.clone());
    }
    let driver::Function { name, mut parameters, static_shared } = driver::describe(handle)?;
    let added = split_off_added(&mut parameters);
    let plan = Plan::from_words(&stub::ask(Topic::Plan, added.map_or(0, |(_, size)| size.into()), &name));
    let plan = plan.filter(|plan| added.is_some_and(|(_, size)| plan.size() <= size));
    let (name_hash, told_gaps) = (mix_bytes(0, &name), Mutex::default());
    let kernel = Arc::new(Kernel { name, name_hash, parameters, added, plan, static_shared, told_gaps });
    lock(&KERNELS).insert(handle, kernel.clone());
    Some(kernel)
}

/// The driver uses the handles of unloaded kernels again.
pub fn forget_all() {
    lock(&KERNELS).clear();
}

impl Kernel {
    /// Tells the stub, once, why a launch is not checked in full.
    pub fn note_gap(&self, reason: &'static str) {
        if lock(&self.told_gaps).insert(reason) {
            stub::ask(Topic::Gap, 0, &[&self.name, &b"\0"[..], reason.as_bytes()].concat());
        }
    }
}
