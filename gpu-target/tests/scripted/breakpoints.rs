//! Breakpoints, conditions and watchpoints while all warps run.

use gpu_target::{Extent, Gpu, Launches, Place, Settings, Stop, Verdict};

use crate::cubin::Op::*;
use crate::cubin::{KERNEL, assemble};
use crate::device::Call::*;
use crate::device::MEMORY;
use crate::session::{Condition, Session, unconditional};

fn with_condition(session: &mut Session, condition: &str) {
    let conditions = vec![(Place::Function(KERNEL.into()), condition.parse().unwrap())];
    session.gpu.configure(Settings { conditions, ..Settings::default() });
}

#[test]
fn warps_that_reach_a_breakpoint_together_make_one_stop() {
    let mut session = Session::new(&[Nop, Nop, Exit], &[0, 0, 0]);
    session.gpu.insert_breakpoint(session.address(1), false);
    assert_eq!(session.continue_all(&mut unconditional()), Some(Stop::Breakpoint(session.first)));
    assert_eq!(session.take_calls(), [SetBreakpoints(vec![1]), Resume, Halt]);
    assert_eq!(session.continue_all(&mut unconditional()), None);
    assert_eq!(session.script().positions(), [None; 3]);
}

#[test]
fn lifting_a_breakpoint_and_putting_it_back_costs_no_call() {
    let mut session = Session::new(&[Nop, Nop, Branch(0)], &[0]);
    session.gpu.insert_breakpoint(session.address(1), false);
    session.continue_all(&mut unconditional());
    session.take_calls();
    session.gpu.remove_breakpoint(session.address(1));
    session.gpu.insert_breakpoint(session.address(1), false);
    assert_eq!(session.continue_all(&mut unconditional()), Some(Stop::Breakpoint(session.first)));
    assert_eq!(session.take_calls(), [Resume, Halt]);
}

#[test]
fn a_condition_of_the_stub_finds_its_lane_and_lists_no_other_warp() {
    let mut session = Session::new(&[Nop, Nop, Exit], &[0, 0, 0]);
    with_condition(&mut session, "threadIdx.x == 69");
    session.gpu.insert_breakpoint(session.address(1), false);
    assert!(matches!(session.continue_all(&mut unconditional()), Some(Stop::Breakpoint(_))));
    assert_eq!((session.focus(), session.gpu.listed().len()), ((69, 1), 2));
}

#[test]
fn a_condition_that_cannot_be_tested_stops_and_says_why() {
    let mut session = Session::new(&[Nop, Nop, Exit], &[0]);
    with_condition(&mut session, "missing > 0");
    session.gpu.insert_breakpoint(session.address(1), false);
    assert_eq!(session.continue_all(&mut unconditional()), Some(Stop::Breakpoint(session.first)));
    assert_eq!(
        session.gpu.take_complaints(),
        ["stopping, since `missing > 0` cannot be tested: there is no `missing` here"]
    );
}

#[test]
fn a_client_tests_lanes_through_the_gpu_and_may_change_its_breakpoints() {
    let mut session = Session::new(&[Nop, Nop, Branch(0)], &[0, 0]);
    let (address, mut tested) = (session.address(1), Vec::new());
    session.gpu.insert_breakpoint(address, true);
    session.continue_all(&mut Condition(|gpu: &mut Gpu, lane| {
        tested.push(gpu.location(lane).unwrap().thread.x);
        match tested[tested.len() - 1] {
            0..32 => Verdict::NotThisWarp,
            34 => {
                gpu.remove_breakpoint(address);
                Verdict::Stop
            }
            _ => Verdict::NotThisLane,
        }
    }));
    assert_eq!((tested, session.focus()), (vec![0, 32, 33, 34], (34, 1)));
    assert_eq!(session.continue_all(&mut unconditional()), None);
}

#[test]
fn a_launch_that_has_had_a_stop_makes_none_at_its_start() {
    let mut session = Session::new(&[Nop, Branch(0)], &[1]);
    let break_on_launch = Launches { application: true, system: false };
    session.gpu.configure(Settings { break_on_launch, ..Settings::default() });
    assert_eq!(session.continue_all(&mut unconditional()), None);
    assert_eq!(session.take_calls()[..4], [SetBreakpoints(vec![0]), Resume, Halt, Resume]);
}

#[test]
fn a_watchpoint_stops_in_the_lane_that_writes() {
    let mut session = Session::new(&[Nop, Store, Nop, Exit], &[0, 0]);
    session.gpu.insert_watchpoint(MEMORY + 4 * 40, 4).unwrap();
    let Some(Stop::Watched { note, .. }) = session.continue_all(&mut unconditional()) else { panic!("no stop") };
    assert_eq!(note, "Written by grid 1, block (0,0,0), thread (40,0,0), in kernel.\n");
    assert_eq!(session.focus(), (40, 2));

    let words_39_to_41 = |gpu: &mut Gpu| {
        let mut bytes = gpu.read(MEMORY + 4 * 39, 12, None).unwrap();
        gpu.hide_unreported_change(MEMORY + 4 * 39, &mut bytes);
        Vec::from_iter(bytes.into_iter().step_by(4))
    };
    assert_eq!(words_39_to_41(&mut session.gpu), [39, 0, 41]);
    session.gpu.note_watch_reported();
    assert_eq!(words_39_to_41(&mut session.gpu), [39, 40, 41]);
}

#[test]
fn a_change_that_no_check_saw_is_reported_though_the_client_has_lifted_its_watchpoint_since() {
    let (mut gpu, program) = (Gpu::default(), [Nop, Store, Nop, Exit]);
    gpu.note_module(&assemble(&program, 0)).unwrap();
    let (mut session, address) = (Session::of(gpu, &program, &[0, 0]), MEMORY + 4 * 40);
    session.gpu.set_stores_checked(true);
    session.gpu.insert_watchpoint(address, 4).unwrap();
    assert_eq!(session.gpu.range_watched_in_kernels(), Some(address..address + 4));
    assert!(!session.gpu.watches_need_driver() && session.gpu.disconnected().is_watching());

    // This device has no checks, so its store stands for a copy.
    session.gpu.run_freely().unwrap();
    session.gpu.halt().unwrap();
    session.gpu.remove_watchpoint(address, 4);
    session.gpu.insert_watchpoint(address, 4).unwrap();
    let Some(Stop::Watched { note, .. }) = session.continue_all(&mut unconditional()) else { panic!("no stop") };
    assert!(note.starts_with("No store was seen to change it. A copy"), "{note}");
}

/// A `Gpu` with no device, which is about to load a cubin that has a breakpoint. Also returns its shadow and address.
fn about_to_load(condition: &str) -> (Gpu, usize, u64) {
    let (mut gpu, place) = (Gpu::default(), Place::Function(KERNEL.into()));
    gpu.expect_kernel(KERNEL);
    let shadow = gpu.preview_module(&assemble(&[Nop, Nop, Exit], 0)).unwrap().unwrap();
    let address = gpu.instructions_at(&place, Extent::Instructions(1)).pop_first().unwrap();
    gpu.insert_breakpoint(address, false);
    gpu.set_condition_texts([(address, vec![condition.parse().unwrap()])].into());
    (gpu, shadow, address)
}

#[test]
fn a_breakpoint_in_a_kernel_needs_no_device_until_its_condition_changes() {
    let (mut gpu, shadow, address) = about_to_load("threadIdx.x == 3");
    assert!(gpu.sufficient_kernel_breakpoints().is_some());
    let numbers = gpu.plan_kernel_breakpoints(shadow).iter().map(|breakpoint| breakpoint.number).collect();
    gpu.note_kernel_breakpoints(shadow, numbers);
    assert_eq!(gpu.sufficient_kernel_breakpoints(), Some([0].into()));
    gpu.halt().unwrap();
    assert_eq!(gpu.check(&mut unconditional()), Ok(None));

    gpu.set_condition_texts([(address, vec!["threadIdx.x == 4".parse().unwrap()])].into());
    assert_eq!(gpu.sufficient_kernel_breakpoints(), None);
}

#[test]
fn every_copy_of_a_module_must_have_the_breakpoint() {
    let (mut gpu, shadow, _) = about_to_load("threadIdx.x == 3");
    gpu.note_kernel_breakpoints(shadow, [].into());
    let numbers = gpu.plan_kernel_breakpoints(shadow).iter().map(|breakpoint| breakpoint.number).collect();
    gpu.note_kernel_breakpoints(shadow, numbers);
    assert_eq!(gpu.sufficient_kernel_breakpoints(), None);
}

#[test]
fn a_module_that_had_no_preview_needs_the_device() {
    assert_eq!(Session::new(&[Nop, Exit], &[0]).gpu.sufficient_kernel_breakpoints(), None);
}
