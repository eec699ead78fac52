//! Numbers for the call stacks from which the program launches and allocates.
//!
//! A stack is only hashed here. The first time that a hash is seen, the stub reads the stack and keeps it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use check_layout::parameter::ORIGIN_BITS;
use check_layout::question::{NATIVE_FRAMES, Topic};

use crate::foreign::{autograd, python, stub, system};
use crate::settings::lock;

static NUMBERS: Mutex<BTreeMap<u64, u32>> = Mutex::new(BTreeMap::new());

fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The number for a hash. The stub is told of a new one. An empty stack has the hash 0, and is the unknown origin.
fn number_of(hash: u64, topic: Topic, text: &[u8]) -> u32 {
    let mut numbers = lock(&NUMBERS);
    let next = numbers.len() as u32 + 1;
    if hash == 0 || next >> ORIGIN_BITS != 0 {
        return 0;
    }
    let number = *numbers.entry(hash).or_insert(next);
    drop(numbers);
    if number == next {
        stub::ask(topic, number.into(), text);
    }
    number
}

/// The origin of the calling thread's stack. In a Python program, a thread with no Python frames has the unknown one,
/// because a framework's native stacks are too deep to hash at each call.
pub fn current() -> u32 {
    let mut hash = 0;
    let mut add = |word| hash = mix(hash, word);
    if python::is_running() {
        python::visit_own_frames(&mut add);
        number_of(hash, Topic::Origin, b"python")
    } else {
        system::visit_return_addresses(NATIVE_FRAMES, &mut add);
        number_of(hash, Topic::Origin, b"")
    }
}

/// Only a launch may wait for Python's lock. An allocator has its own, which a thread that holds Python's may want.
pub fn of_launch() -> u32 {
    match current() {
        0 if python::is_running() => {
            let stack = autograd::forward_stack();
            number_of(stack.iter().map(|&byte| byte.into()).fold(0, mix), Topic::GivenOrigin, &stack)
        }
        own => own,
    }
}
