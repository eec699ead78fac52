//! The program's Python interpreter, if it has one.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::OnceLock;

use super::system::functions;

functions! {
    Python, None,
    Py_AddPendingCall(extern "C" fn(*mut c_void) -> c_int, *mut c_void) -> c_int;
    Py_GetVersion() -> *const c_char;
    Py_IsInitialized() -> c_int;
    PyDict_GetItemString(usize, *const c_char) -> usize;
    PyGILState_Check() -> c_int;
    PyGILState_Ensure() -> c_int;
    PyGILState_GetThisThreadState() -> usize;
    PyGILState_Release(c_int) -> ();
    PyImport_GetModuleDict() -> usize;
    PyRun_SimpleStringFlags(*const c_char, usize) -> c_int;
}

/// Where one version of CPython keeps a thread's frames. Each number is an offset.
#[derive(Debug, Clone, Copy)]
struct Layout {
    /// Following these from the thread's state leads to its innermost frame.
    path: &'static [usize],
    code: usize,
    caller: usize,
    instruction: usize,
}

fn layout_of(version: &[u8]) -> Option<Layout> {
    let recent = Layout { path: &[72], code: 0, caller: 8, instruction: 56 };
    Some(match version.get(..5)? {
        b"3.10." => Layout { path: &[24], code: 32, caller: 24, instruction: 96 },
        b"3.11." => Layout { path: &[56, 8], code: 32, caller: 48, instruction: 56 },
        b"3.12." => Layout { path: &[56, 0], ..recent },
        b"3.13." | b"3.14." => recent,
        _ => return None,
    })
}

fn running() -> Option<&'static (Python, Option<Layout>)> {
    static PYTHON: OnceLock<Option<(Python, Option<Layout>)>> = OnceLock::new();
    // SAFETY: These two functions may be called at any time, and the version is a C string.
    unsafe {
        let with_layout = |python: Python| {
            let layout = layout_of(CStr::from_ptr((python.Py_GetVersion)()).to_bytes());
            (python, layout)
        };
        let found = PYTHON.get_or_init(|| Python::find().map(with_layout));
        found.as_ref().filter(|(python, _)| (python.Py_IsInitialized)() != 0)
    }
}

pub fn is_running() -> bool {
    running().is_some()
}

/// Visits some words that tell the calling thread's Python frames from any others.
pub fn visit_own_frames(visit: &mut dyn FnMut(u64)) {
    /// These words of a code object lead to its constants and names, and differ where its address has been used again.
    const IDENTITY: [usize; 5] = [24, 32, 40, 48, 64];
    let Some((python, Some(layout))) = running() else { return };
    // SAFETY: Only this thread changes its own frames, which keep their code alive. So no lock is needed to read them.
    unsafe {
        let read = |address: usize| std::ptr::with_exposed_provenance::<usize>(address).read();
        let follow = |from: usize, offset: &usize| if from == 0 { 0 } else { read(from + offset) };
        let mut frame = layout.path.iter().fold((python.PyGILState_GetThisThreadState)(), follow);
        while frame != 0 {
            // The low bits are a tag. A frame that only marks an entry from C has no code, or has `None` for it.
            let code = read(frame + layout.code) & !7;
            visit(code as u64);
            visit(read(frame + layout.instruction) as u32 as u64);
            IDENTITY.iter().filter(|_| code != 0).for_each(|offset| visit(read(code + offset) as u64));
            frame = read(frame + layout.caller);
        }
    }
}

/// Runs a script if this module has been imported. It does nothing unless the calling thread has the interpreter's lock.
///
/// The script gets names of its own, so that the program's stay as they are. One is `name`, which has this `value`.
pub fn run_if_imported(module: &CStr, script: &str, name: &str, value: usize) {
    let Some((python, _)) = running() else { return };
    // Rust quotes the script's text as Python does.
    let command = || {
        format!("exec(compile({script:?}, '<frozen warpstub>', 'exec'), {{'__name__': 'warpstub', '{name}': {value}}})")
    };
    // SAFETY: The lock is held, as the other functions require.
    unsafe {
        if has_lock() && (python.PyDict_GetItemString)((python.PyImport_GetModuleDict)(), module.as_ptr()) != 0 {
            (python.PyRun_SimpleStringFlags)(CString::new(command()).unwrap_or_default().as_ptr(), 0);
        }
    }
}

/// Takes the interpreter's lock for the time of a call.
pub fn with_lock(call: impl FnOnce()) {
    let Some((python, _)) = running() else { return };
    // SAFETY: Any thread may take the lock, and this one gives it back as it was.
    unsafe {
        let state = (python.PyGILState_Ensure)();
        call();
        (python.PyGILState_Release)(state);
    }
}

fn has_lock() -> bool {
    // SAFETY: These functions may be called without the lock.
    running().is_some_and(|(python, _)| unsafe {
        (python.PyGILState_GetThisThreadState)() != 0 && (python.PyGILState_Check)() != 0
    })
}

/// Has the main thread call a function, with the lock, when it next runs Python. Returns false if it will not.
pub fn call_soon(function: extern "C" fn(*mut c_void) -> c_int) -> bool {
    // SAFETY: This function may be called without the lock.
    running().is_some_and(|(python, _)| unsafe { (python.Py_AddPendingCall)(function, std::ptr::null_mut()) } == 0)
}
