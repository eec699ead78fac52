//! Faults, and the lanes that are blamed for them.

use gpu_target::{Culprits, FaultKind, Settings, Stop};

use crate::cubin::Op::*;
use crate::session::{Session, unconditional};

/// Thread 37 stores through a pointer that is nearly null.
fn bad_store() -> Session {
    let session = Session::new(&[Nop, Store, Nop, Exit], &[0, 0]);
    session.script().stray_stores.insert(37, 8);
    session
}

fn blamed(culprits: &Culprits) -> Vec<(u32, u64)> {
    culprits.accesses().iter().map(|access| (access.lane, access.address)).collect()
}

#[test]
fn a_bad_store_is_traced_to_its_lane() {
    let mut session = bad_store();
    let stop = session.continue_all(&mut unconditional());
    assert!(matches!(stop, Some(Stop::Fault { kind: FaultKind::BadAddress, .. })), "{stop:?}");
    let culprits = session.gpu.culprits().unwrap();
    assert!(matches!(culprits, Culprits::Inferred(..)));
    assert_eq!((blamed(&culprits), session.focus()), (vec![(5, 8)], (37, 2)));
}

#[test]
fn a_checked_store_is_seen_before_it_faults() {
    let mut session = bad_store();
    session.gpu.configure(Settings { checked_kernels: Some(String::new()), ..Settings::default() });
    session.continue_all(&mut unconditional());
    let culprits = session.gpu.culprits().unwrap();
    assert!(matches!(culprits, Culprits::Seen(..)));
    assert_eq!(blamed(&culprits), [(5, 8)]);
}

#[test]
fn no_lane_is_blamed_when_the_driver_is_lost() {
    let mut session = bad_store();
    session.continue_all(&mut unconditional());
    session.script().loses_reads = true;
    let Some(Culprits::Unknown(reason)) = session.gpu.culprits() else { panic!("a lane was blamed") };
    assert_eq!(reason, "contact with the NVIDIA driver was lost: scripted");
}

#[test]
fn a_trap_is_a_fault_and_not_a_breakpoint() {
    let mut session = Session::new(&[Nop, Trap, Exit], &[0]);
    let expected = Stop::Fault { warp: Some(session.first), kind: FaultKind::Trap, name: "Warp Trap".into() };
    assert_eq!(session.continue_all(&mut unconditional()), Some(expected));
    assert_eq!(session.gpu.reported_fault(), Some(FaultKind::Trap));
}
