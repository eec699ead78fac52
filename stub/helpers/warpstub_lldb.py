"""warpstub's helper for lldb: `cuda` and `info cuda`, spelled as in cuda-gdb.

To load it:  warpstub lldbinit > ~/warpstub_lldb.py, then `command script import ~/warpstub_lldb.py`.
"""

from __future__ import annotations

import lldb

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


def cuda(debugger: lldb.SBDebugger, words: str, result: lldb.SBCommandReturnObject, _: object) -> None:
    """Print or move the GPU focus, as in `cuda block (1,0,0) thread 170`. `cuda help` lists the forms."""
    if not _monitor(debugger, f"helper cuda {words}", result):
        return
    # lldb learns of threads, and drops its caches, only at a stop. The stub answers this resume with one at once.
    process = debugger.GetSelectedTarget().GetProcess()
    was_asynchronous = debugger.GetAsync()
    debugger.SetAsync(False)
    process.Continue()
    debugger.SetAsync(was_asynchronous)
    for thread in process:
        if thread.GetFrameAtIndex(0).FindRegister("gpufocus").GetValueAsUnsigned():
            result.AppendMessage(_run(debugger, f"thread select {thread.GetIndexID()}").rstrip())


def info(debugger: lldb.SBDebugger, words: str, result: lldb.SBCommandReturnObject, _: object) -> None:
    """List what is on the GPU: `info cuda` devices, sms, warps, lanes, kernels, blocks or threads."""
    _monitor(debugger, f"info {words}", result)


def __lldb_init_module(debugger: lldb.SBDebugger, _: object) -> None:
    for name in ("cuda", "info"):
        debugger.HandleCommand(f"command script add --overwrite --function {__name__}.{name} {name}")
