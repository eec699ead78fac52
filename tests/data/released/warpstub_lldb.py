"""warpstub's helper for lldb: `cuda` and `info cuda`, spelled as in cuda-gdb.

To load it:  warpstub lldbinit > ~/warpstub_lldb.py, then `command script import ~/warpstub_lldb.py`.
"""

from __future__ import annotations

import lldb
import math

# Bits of exponent and of fraction.
_SMALL_FLOATS = {
    "__half": (5, 10),
    "__nv_bfloat16": (8, 7),
    "__nv_fp8_e4m3": (4, 3),
    "__nv_fp8_e5m2": (5, 2),
    "c10::BFloat16": (8, 7),
    "c10::Float8_e4m3fn": (4, 3),
    "c10::Float8_e5m2": (5, 2),
    "c10::Half": (5, 10),
}


def decode_small_float(type_name: str, bits: int) -> str | None:
    """The number that a struct of that name holds, if it is a half, bf16 or fp8."""
    if type_name not in _SMALL_FLOATS:
        return None
    exponent_bits, fraction_bits = _SMALL_FLOATS[type_name]
    top, unit = (1 << exponent_bits) - 1, 1 << fraction_bits
    exponent, fraction = bits >> fraction_bits & top, bits % unit
    number = math.ldexp(fraction / unit + (exponent > 0), max(exponent, 1) - top // 2)
    # e4m3 has no infinities, and spends their codes on larger numbers.
    if exponent == top and (exponent_bits != 4 or fraction == unit - 1):
        number = math.nan if fraction else math.inf
    return f"{-number if bits >> exponent_bits + fraction_bits else number:g}"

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
    # Not `thread select`: lldb prints its frame in the background. If a step has begun by then, lldb interrupts it
    # to read memory and resumes with a plain continue, and the program runs away.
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
    bits = value.GetNonSyntheticValue().GetChildAtIndex(0)
    name = value.GetType().GetCanonicalType().GetUnqualifiedType().GetName()
    return (bits.GetError().Success() and decode_small_float(name, bits.GetValueAsUnsigned())) or ""


def __lldb_init_module(debugger: lldb.SBDebugger, _: object) -> None:
    for name, function in {"cuda": "cuda", "info": "info", "autostep": "autostep", "astep": "autostep"}.items():
        debugger.HandleCommand(f"command script add --overwrite --function {__name__}.{function} {name}")
    types = "^(__half|__nv_bfloat16|__nv_fp8_e4m3|__nv_fp8_e5m2|c10::(Half|BFloat16|Float8_e4m3fn|Float8_e5m2))$"
    debugger.HandleCommand(f"type summary add --skip-pointers --python-function {__name__}.small_float -x '{types}'")
