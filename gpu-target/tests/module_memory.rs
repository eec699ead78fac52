//! Memory stays flat while modules come and go. This has a process of its own, so that no other test's memory counts.

#[allow(dead_code)]
#[path = "scripted/cubin.rs"]
mod cubin;
#[allow(dead_code)]
#[path = "scripted/device.rs"]
mod device;

use std::cell::RefCell;
use std::rc::Rc;

use device::{Script, Scripted};
use gpu_target::Gpu;

fn resident_kibibytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    size.trim_end_matches("kB").trim().parse().unwrap()
}

#[test]
fn ten_thousand_distinct_modules_leave_nothing_behind() {
    let (mut gpu, device) = (Gpu::default(), Scripted(Rc::new(RefCell::new(Script::new(&[cubin::Op::Exit], &[])))));
    gpu.connect(device.clone());
    gpu.expect_kernel(cubin::KERNEL);
    let mut size_after = |handles: std::ops::Range<u64>| {
        for handle in handles {
            device.0.borrow_mut().load(handle);
            device.0.borrow_mut().unload(handle);
            gpu.take_events().unwrap();
            gpu.retired_shadows().collect::<Vec<_>>().into_iter().for_each(|index| gpu.release_shadow(index));
        }
        resident_kibibytes()
    };
    let (early, late) = (size_after(0..500), size_after(500..10_000));
    assert!(late < early + 1024, "it grew from {early} KiB to {late} KiB");
    assert_eq!(gpu.shadows().len(), 10_000);
}
