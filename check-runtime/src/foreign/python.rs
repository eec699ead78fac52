//! The program's Python interpreter, if it has one.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::OnceLock;

use check_layout::python::{BASIC_SIZE, Layout, SHIM_FILE, TYPE, Words};

use super::system::{functions, symbol};

functions! {
    Python, None,
    Py_AddPendingCall(extern "C" fn(*mut c_void) -> c_int, *mut c_void) -> c_int;
    Py_GetVersion() -> *const c_char;
    Py_IsInitialized() -> c_int;
    PyCode_Addr2Line(u64, c_int) -> c_int;
    PyDict_GetItemString(usize, *const c_char) -> usize;
    PyGILState_Check() -> c_int;
    PyGILState_Ensure() -> c_int;
    PyGILState_GetThisThreadState() -> u64;
    PyGILState_Release(c_int) -> ();
    PyImport_GetModuleDict() -> usize;
    PyRun_SimpleStringFlags(*const c_char, usize) -> c_int;
}

/// The process's own memory. Only the calling thread's frames, and what they keep alive, are read through it.
struct OwnMemory;

impl Words for OwnMemory {
    fn word(&self, address: u64) -> Option<u64> {
        // SAFETY: Only this thread changes its own frames, and code and strings never change. So no lock is needed.
        Some(unsafe { std::ptr::with_exposed_provenance::<u64>(address as usize).read_unaligned() })
    }
}

fn layout_of(version: &CStr) -> Option<Layout> {
    Layout::of(version.to_str().ok()?.strip_prefix("3.")?.split_once('.')?.0.parse().ok()?)
}

fn running() -> Option<&'static (Python, Option<Layout>)> {
    static PYTHON: OnceLock<Option<(Python, Option<Layout>)>> = OnceLock::new();
    // SAFETY: These two functions may be called at any time, and the version is a C string.
    unsafe {
        let with_layout = |python: Python| {
            let layout = layout_of(CStr::from_ptr((python.Py_GetVersion)()));
            (python, layout)
        };
        let found = PYTHON.get_or_init(|| Python::find().map(with_layout));
        found.as_ref().filter(|(python, _)| (python.Py_IsInitialized)() != 0)
    }
}

pub fn is_running() -> bool {
    running().is_some()
}

fn code_type() -> u64 {
    static ADDRESS: OnceLock<u64> = OnceLock::new();
    *ADDRESS.get_or_init(|| symbol(None, c"PyCode_Type") as u64)
}

/// The calling thread's frames with their code. In a build with other headers, as without the GIL, nothing passes for code.
fn own_frames(python: &Python, layout: Layout) -> impl Iterator<Item = (u64, u64)> {
    // SAFETY: This function may be called without the lock.
    let frames = layout.frames(&OwnMemory, unsafe { (python.PyGILState_GetThisThreadState)() });
    frames.filter(|&(_, code)| OwnMemory.field(code, TYPE) == Some(code_type()))
}

pub fn has_frames() -> bool {
    running().is_some_and(|(python, layout)| layout.is_some_and(|layout| own_frames(python, layout).next().is_some()))
}

/// Visits some words that tell the calling thread's Python frames from any others.
pub fn visit_own_frames(mut visit: impl FnMut(u64)) {
    let Some(&(ref python, Some(layout))) = running() else { return };
    // These words of a code object lead to its constants, names and lines, and differ where its address has been used again.
    let identity = [24, 32, 40, 48, 64, layout.file, layout.function];
    for (frame, code) in own_frames(python, layout) {
        visit(code);
        visit(OwnMemory.field(frame, layout.instruction).map_or(0, |word| word as u32).into());
        identity.iter().filter_map(|&offset| OwnMemory.field(code, offset)).for_each(&mut visit);
    }
}

/// The function, file and line of each of the calling thread's frames, innermost first.
pub fn own_stack() -> Vec<[String; 3]> {
    let Some(&(ref python, Some(layout))) = running() else { return Vec::new() };
    let describe = |(frame, code)| {
        let text = |offset| layout.text(&OwnMemory, OwnMemory.field(code, offset)?);
        let instruction = OwnMemory.field(frame, layout.instruction)?;
        let offset = match layout.minor {
            ..11 => 2 * instruction as c_int,
            _ => instruction.wrapping_sub(code + OwnMemory.field(code_type(), BASIC_SIZE)?) as c_int,
        };
        // SAFETY: The function only reads the code's table of lines, whatever the offset.
        let line = unsafe { (python.PyCode_Addr2Line)(code, offset) };
        Some([text(layout.function)?, text(layout.file).filter(|file| file != SHIM_FILE)?, line.to_string()])
    };
    own_frames(python, layout).filter_map(describe).collect()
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
