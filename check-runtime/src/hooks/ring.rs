//! The hooks that the ring of launches needs besides those of the launches themselves.

use check_layout::question::{Hook, TORCH_REPORT};
use check_layout::ring::ALL_STREAMS;

use super::hook::{hooks, stream_handle};
use crate::foreign::driver::{self, Handle, Status};
use crate::{kernels, ring};

pub(super) fn all() -> Vec<Hook> {
    let of_stream = hooks!(["cuStreamSynchronize", "cuStreamSynchronize_ptsz"], |original,
                                                                                 is_per_thread,
                                                                                 stream: Handle|
     -> Status {
        ring::note_wait(stream_handle(stream, is_per_thread), || original(stream))
    });
    let of_current =
        hooks!(["cuCtxSynchronize"], |original, _| -> Status { ring::note_wait(ALL_STREAMS as Handle, || original()) });
    let of_context = hooks!(["cuCtxSynchronize_v2"], |original, _, context: Handle| -> Status {
        driver::in_context(context, || ring::note_wait(ALL_STREAMS as Handle, || original(context)))
    });
    let reporting = hooks!([TORCH_REPORT], |original,
                                            _,
                                            address: u64,
                                            change: i64,
                                            allocated: usize,
                                            reserved: usize,
                                            device: u16|
     -> () {
        if change > 0 {
            ring::note_tensor(address);
        }
        original(address, change, allocated, reserved, device);
    });
    let ending = hooks!(
        [
            "cuCtxDestroy_v2",
            "cuDevicePrimaryCtxRelease",
            "cuDevicePrimaryCtxRelease_v2",
            "cuDevicePrimaryCtxReset",
            "cuDevicePrimaryCtxReset_v2"
        ],
        |original, _, handle: usize| -> Status {
            kernels::forget_all();
            original(handle)
        }
    );
    [&of_stream[..], &of_current, &of_context, &reporting, &ending].concat()
}
