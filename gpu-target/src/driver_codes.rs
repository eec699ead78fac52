//! The numbers with which the driver's debugger interface reports a failure.

/// The values of `CUDBGResult` that callers act on.
#[allow(missing_docs)]
pub mod code {
    pub const UNINITIALIZED: u32 = 0x05;
    pub const SUSPENDED_DEVICE: u32 = 0x0f;
    pub const RUNNING_DEVICE: u32 = 0x10;
    pub const NO_EVENT_AVAILABLE: u32 = 0x16;
    pub const ATTACH_NOT_POSSIBLE: u32 = 0x28;
    pub const WARP_RESUME_NOT_POSSIBLE: u32 = 0x29;
}

/// Says in words what a `CUDBGResult` means, with the remedy if one is known.
pub fn explain(code: u32) -> String {
    let meaning = match code {
        0x04 | 0x08 | 0x12 => "the address or argument is not valid",
        code::UNINITIALIZED => "the program's side of the debugger interface has not started",
        0x0b => {
            "a GPU here cannot be debugged; hide it with CUDA_VISIBLE_DEVICES, or under MIG name one instance there"
        }
        0x0d | 0x0e => "that warp or lane has exited",
        0x13 | 0x20 => "libcuda and libcudadebugger do not match; reinstall the driver",
        0x14 | 0x1c => "it could not reach the program; both need the same user, TMPDIR and pid namespace",
        0x17 | 0x18 => "the GPU drives a display with a watchdog; use another GPU",
        0x27 => "no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES",
        code::ATTACH_NOT_POSSIBLE => "attaching is not possible; under MPS, run the program without it",
        0x2e => "this GPU does not support that in its present mode, such as MIG, vGPU or confidential computing",
        _ => "an internal error",
    };
    format!("{meaning} (code {code:#x})")
}
