"""This is warpstub's helper for lldb. It adds `cuda` and `info cuda`, spelled as in cuda-gdb.

To load it:  warpstub lldbinit > ~/warpstub_lldb.py, then `command script import ~/warpstub_lldb.py`.
"""

from __future__ import annotations

import lldb
from small_floats import SMALL_FLOATS, decode_small_float

# Reading this address moves the stub's focus to the selected thread, and yields 1 after a focus switch.
_PROBE = "mffff900000002000,1"


def _run(debugger: lldb.SBDebugger, command: str) -> str:
    result = lldb.SBCommandReturnObject()
    debugger.GetCommandInterpreter().HandleCommand(command, result)
    return str(result.GetOutput() or "")


def _probe(debugger: lldb.SBDebugger) -> bool:
    return "response: 01" in _run(debugger, f"process plugin packet send {_PROBE}")


def _monitor(debugger: lldb.SBDebugger, command: str, result: lldb.SBCommandReturnObject) -> bool:
    """Runs a monitor command for the selected thread. Returns whether it asked for a focus switch."""
    process = debugger.GetSelectedTarget().GetProcess()
    if process.GetState() != lldb.eStateStopped:
        result.SetError("there is no stopped process; connect to warpstub, or interrupt the program")
        return False
    _run(debugger, f"process plugin packet send Hg{process.GetSelectedThread().GetThreadID():x}")
    _probe(debugger)
    output = _run(debugger, f"process plugin packet monitor {command}").rpartition("  packet: ")[0].rstrip()
    if output.startswith("warpstub: "):
        result.SetError(output.removeprefix("warpstub: "))
    elif output:
        result.AppendMessage(output)
    return _probe(debugger)


def _select(thread: lldb.SBThread, result: lldb.SBCommandReturnObject) -> None:
    # `thread select` would print the frame in the background. If a step has begun by then, lldb interrupts the step
    # to read memory and resumes with a plain continue, so the program does not stop again.
    thread.GetProcess().SetSelectedThread(thread)
    status = lldb.SBStream()
    thread.GetStatus(status)
    result.AppendMessage(status.GetData().rstrip())


def cuda(debugger: lldb.SBDebugger, words: str, result: lldb.SBCommandReturnObject, _state: object) -> None:
    """Print or move the GPU focus, as in `cuda block (1,0,0) thread 170`. `cuda help` lists the forms."""
    # lldb has commands of its own under these names, so `set cuda NAME` is `cuda set NAME` here.
    verb, _, rest = words.partition(" ")
    turned = {
        "set": f"set cuda {rest}",
        "show": f"show cuda {rest}",
        "enable": words,
        "disable": words,
        "delete": words,
    }
    if not _monitor(debugger, f"helper {turned.get(verb, f'cuda {words}')}", result):
        return
    # lldb learns of threads, and drops its caches, only at a stop. The stub answers this resume with one at once.
    process = debugger.GetSelectedTarget().GetProcess()
    was_asynchronous = debugger.GetAsync()
    debugger.SetAsync(False)
    process.Continue()
    debugger.SetAsync(was_asynchronous)
    for thread in process:
        if thread.GetFrameAtIndex(0).FindRegister("gpufocus").GetValueAsUnsigned():
            _select(thread, result)


def info(debugger: lldb.SBDebugger, words: str, result: lldb.SBCommandReturnObject, _: object) -> None:
    """List what is on the GPU, as in `info cuda threads`. `cuda help` lists the tables."""
    _monitor(debugger, f"info {words}", result)


def autostep(debugger: lldb.SBDebugger, words: str, result: lldb.SBCommandReturnObject, _: object) -> None:
    """Make a fault name its exact lane and instruction: `autostep PLACE for COUNT lines`, or `instructions`."""
    _monitor(debugger, f"autostep {words}", result)


def small_float(value: lldb.SBValue, _: object) -> str:
    name = value.GetType().GetCanonicalType().GetUnqualifiedType().GetName()
    bits = value.GetNonSyntheticValue().GetChildAtIndex(0)
    # The member may be in a base class.
    while bits.GetNumChildren():
        bits = bits.GetChildAtIndex(0)
    is_readable = name in SMALL_FLOATS and bits.GetError().Success()
    return decode_small_float(name, bits.GetValueAsUnsigned()) if is_readable else ""


def __lldb_init_module(debugger: lldb.SBDebugger, _: object) -> None:
    for name, function in {"cuda": "cuda", "info": "info", "autostep": "autostep", "astep": "autostep"}.items():
        debugger.HandleCommand(f"command script add --overwrite --function {__name__}.{function} {name}")
    types = f"^({'|'.join(SMALL_FLOATS)})$"
    debugger.HandleCommand(f"type summary add --skip-pointers --python-function {__name__}.small_float -x '{types}'")
