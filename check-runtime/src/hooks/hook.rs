//! How a hook is defined.

/// Makes a [`Hook`](check_layout::question::Hook) for each name, all with one signature and body. The body gets the
/// function that is replaced, and whether that takes a null stream for the thread's own.
macro_rules! hooks {
    ([$($name:expr),+], $($rest:tt)+) => { hooks!(@each [$($name),+], ($($rest)+)) };
    (@each [$($name:expr),+], $rest:tt) => { [$(hooks!(@one $name, $rest)),+] };
    (@one $name:expr, (|$original:ident, $is_per_thread:pat_param $(, $argument:ident: $type:ty)*| -> $result:ty $body:block)) => {{
        use std::sync::atomic::{AtomicUsize, Ordering};
        type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
        static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
        const IS_PER_THREAD: bool = matches!($name.as_bytes(), [.., b'p', b't', b's', b'z']);
        #[allow(clippy::too_many_arguments)]
        unsafe extern "C-unwind" fn replacement($($argument: $type),*) -> $result {
            // SAFETY: The stub stores the address of the function with this signature before it lets anything call the hook.
            // The arguments are those of the program's call to that function, so they are as valid as it needs them.
            unsafe {
                let $original = std::mem::transmute::<usize, Function>(ORIGINAL.load(Ordering::Relaxed));
                if $crate::foreign::driver::is_in_own_call() || $crate::settings::is_in_child() {
                    return $original($($argument),*);
                }
                let $is_per_thread = IS_PER_THREAD;
                $body
            }
        }
        check_layout::question::Hook {
            name: $name.as_ptr() as u64,
            name_length: $name.len() as u64,
            replacement: replacement as Function as usize as u64,
            original: ORIGINAL.as_ptr() as u64,
        }
    }};
}
pub(super) use hooks;

use crate::foreign::driver::{Handle, PER_THREAD_STREAM};

/// The handle by which the functions without the suffix know the stream.
pub(super) fn stream_handle(stream: Handle, is_per_thread: bool) -> Handle {
    if stream == 0 && is_per_thread { PER_THREAD_STREAM } else { stream }
}
