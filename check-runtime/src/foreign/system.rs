//! The C library's functions.

use std::ffi::{CStr, c_char, c_int, c_long, c_void};

const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn pthread_atfork(
        before: Option<extern "C" fn()>,
        parent: Option<extern "C" fn()>,
        child: extern "C" fn(),
    ) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
    fn _Unwind_Backtrace(visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int, state: *mut c_void) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
}

/// The address of a function in a library that is loaded already, or with no library in the program. It is 0 if there is none.
pub fn symbol(library: Option<&CStr>, name: &CStr) -> usize {
    // SAFETY: The names are C strings, and nothing new is loaded.
    unsafe {
        let handle = library.map(|library| dlopen(library.as_ptr(), RTLD_LAZY | RTLD_NOLOAD));
        if handle.is_some_and(<*mut c_void>::is_null) {
            0
        } else {
            dlsym(handle.unwrap_or_default(), name.as_ptr()).expose_provenance()
        }
    }
}

/// Defines a structure with a function pointer for each signature, and a way to look them all up.
macro_rules! functions {
    ($type:ident, $library:expr, $($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        struct $type {
            $($name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl $type {
            fn find() -> Option<Self> {
                Some(Self {$($name: {
                    let name = std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).ok()?;
                    let address = $crate::foreign::system::symbol($library, name);
                    // SAFETY: The signature is the one that the function's documentation gives, and 0 becomes `None`.
                    unsafe { std::mem::transmute::<usize, Option<unsafe extern "C" fn($($argument),*) -> $result>>(address) }?
                },)*})
            }
        }
    };
}
pub(super) use functions;

pub fn call_in_forked_child(function: extern "C" fn()) {
    // SAFETY: This library is never unloaded, so the function stays where it is.
    unsafe { pthread_atfork(None, None, function) };
}

/// Visits the calling thread's innermost return addresses.
pub fn visit_return_addresses(most: usize, visit: &mut dyn FnMut(u64)) {
    type State<'a> = (usize, &'a mut dyn FnMut(u64));
    extern "C" fn step(frame: *mut c_void, state: *mut c_void) -> c_int {
        const END_OF_STACK: c_int = 5;
        // SAFETY: The unwinder passes its own frame, and the state that it was given below.
        let (address, (left, visit)) = unsafe { (_Unwind_GetIP(frame), &mut *state.cast::<State>()) };
        visit(address as u64);
        *left -= 1;
        if *left == 0 { END_OF_STACK } else { 0 }
    }
    let mut state: State = (most, visit);
    // SAFETY: The state outlives the call.
    unsafe { _Unwind_Backtrace(step, (&raw mut state).cast()) };
}

pub fn thread_id() -> u64 {
    const GETTID: c_long = 186;
    thread_local! {
        // SAFETY: The call has no argument and no effect. The oldest C library that is supported has no function for it.
        static ID: u64 = unsafe { syscall(GETTID) } as u64;
    }
    ID.with(|&id| id)
}
