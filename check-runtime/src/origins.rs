//! Numbers for the call stacks from which the program launches and allocates.
//!
//! A stack is only hashed here. The first time that a hash is seen, the stub reads the stack and keeps it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use check_layout::parameter::ORIGIN_BITS;
use check_layout::question::{NATIVE_FRAMES, Topic};

use crate::foreign::{python, stub, system};
use crate::settings::lock;

static NUMBERS: Mutex<BTreeMap<u64, u32>> = Mutex::new(BTreeMap::new());

/// The origin of the calling thread's stack. In a Python program, a thread with no Python frames has the unknown one,
/// because a framework's native stacks are too deep to hash at each call.
pub fn current() -> u32 {
    let mut hash = 0u64;
    let mut add = |word: u64| hash = (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let is_python = python::is_running();
    if is_python {
        python::visit_own_frames(&mut add)
    } else {
        system::visit_return_addresses(NATIVE_FRAMES, &mut add)
    };
    let mut numbers = lock(&NUMBERS);
    let next = numbers.len() as u32 + 1;
    if hash == 0 || next >> ORIGIN_BITS != 0 {
        return 0;
    }
    let number = *numbers.entry(hash).or_insert(next);
    drop(numbers);
    if number == next {
        stub::ask(Topic::Origin, number.into(), if is_python { b"python" } else { b"" });
    }
    number
}
