//! Numbers for the call stacks from which the program launches and allocates.
//!
//! A stack is only hashed here. The first time that a hash is seen, the stub gets the stack and keeps it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use check_layout::parameter::ORIGIN_BITS;
use check_layout::question::{NATIVE_FRAMES, Topic};
use check_layout::ring::{mix, mix_bytes};

use crate::foreign::{autograd, python, stub, system};
use crate::python_stack;
use crate::settings::lock;

static NUMBERS: Mutex<BTreeMap<u64, u32>> = Mutex::new(BTreeMap::new());

/// The number for a hash. The stub is told of a new one. An empty stack has the hash 0, and is the unknown origin.
fn number_of(hash: u64, topic: Topic, text: impl FnOnce() -> Vec<u8>) -> u32 {
    let mut numbers = lock(&NUMBERS);
    let next = numbers.len() as u32 + 1;
    if hash == 0 || next >> ORIGIN_BITS != 0 {
        return 0;
    }
    let number = *numbers.entry(hash).or_insert(next);
    drop(numbers);
    if number == next {
        stub::ask(topic, number.into(), &text());
    }
    number
}

/// The origin of the calling thread's stack. In a Python program native frames are left out, because a framework's are
/// too many to hash at each call.
pub fn current() -> u32 {
    if python::is_running() {
        return number_of(python_stack::hash(), Topic::PythonOrigin, python_stack::text);
    }
    let mut hash = 0;
    system::visit_return_addresses(NATIVE_FRAMES, &mut |word| hash = mix(hash, word));
    number_of(hash, Topic::NativeOrigin, Vec::new)
}

/// Only a launch may wait for Python's lock. An allocator has its own, which a thread that holds Python's may want.
pub fn of_launch() -> u32 {
    match autograd::forward_stack() {
        stack if !stack.is_empty() => number_of(mix_bytes(0, &stack), Topic::PythonOrigin, || stack),
        _ => current(),
    }
}
