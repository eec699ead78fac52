"""The functions that the extension calls inside gdb, through `evaluate` requests. Each returns what JSON can hold."""

from __future__ import annotations

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterator
from itertools import islice
from types import ModuleType

import gdb

_PIECE_SIZE = 0x10000
_FUNCTIONS: dict[str, Callable[..., object]] = {}


def _exported(function: Callable[..., object]) -> Callable[..., object]:
    _FUNCTIONS[function.__name__] = function
    return function


def warpstub_editor(call: str) -> None:
    """Calls a function. Its name and arguments come as JSON in hexadecimal, so that no text is ever read as code."""
    name, *arguments = json.loads(bytes.fromhex(call))
    try:
        reply = {"value": _FUNCTIONS[name](*arguments)}
    except (gdb.error, gdb.GdbError) as error:
        reply = {"error": str(error)}
    print("\n" + json.dumps(reply))


def _execute(command: str) -> str:
    if re.search(r"[\0\r\n]", command):
        raise gdb.GdbError("That text has a line break. Write it on one line.")
    output = str(gdb.execute(command, to_string=True))
    if output.startswith("warpstub: "):
        raise gdb.GdbError(output.removeprefix("warpstub: ").strip())
    return output


def _threads() -> Iterator[gdb.InferiorThread]:
    return (thread for inferior in gdb.inferiors() for thread in inferior.threads())


def _select(number: int) -> None:
    thread = next((thread for thread in _threads() if thread.global_num == number), None)
    if thread is None or not thread.is_stopped():
        raise gdb.GdbError("The thread is no longer stopped.")
    thread.switch()


@_exported
def is_connected() -> bool:
    return isinstance(gdb.selected_inferior().connection, gdb.RemoteTargetConnection)


@_exported
def load_helper(script: str) -> None:
    gdb.execute(script)


@_exported
def preview_kernels() -> None:
    """Before `break`, the helper loads the program's kernels, so that a condition can name their variables.

    The adapter makes breakpoints without that command. The user may have replaced the hook, or removed it.
    """
    with contextlib.suppress(gdb.error):
        gdb.execute("hook-break", to_string=True)


@_exported
def selected_thread() -> int | None:
    thread = gdb.selected_thread()
    return thread.global_num if thread else None


@_exported
def execute(command: str) -> str:
    return _execute(command)


@_exported
def execute_in(thread: int, command: str) -> object:
    """Other requests change gdb's selected thread, so selecting and executing must be one step."""
    _select(thread)
    return {"output": _execute(command), "thread": selected_thread()}


def _viewpoint() -> object:
    thread = gdb.selected_thread()
    return thread and thread.is_stopped() and (thread.global_num, gdb.execute("monitor cuda all", to_string=True))


@_exported
def execute_typed(thread: int, level: int, command: str) -> object:
    _select(thread)
    gdb.execute(f"select-frame level {level}")
    before = _viewpoint()
    output = gdb.execute(command, to_string=True)
    after = _viewpoint()
    return {"output": output, "thread": selected_thread(), "hasMoved": bool(after) and after != before}


@_exported
def read_table(annex: str) -> str:
    connection, data = gdb.selected_inferior().connection, b""
    if not isinstance(connection, gdb.RemoteTargetConnection):
        raise gdb.GdbError("gdb is no longer connected to warpstub.")
    while True:
        reply = connection.send_packet(f"qXfer:cuda:read:{annex}:{len(data):x},{_PIECE_SIZE:x}")
        if reply[:1] not in (b"l", b"m"):
            # An error reply need not hold a reason, but the same table as a command gives one.
            _execute(f"monitor info cuda {annex.replace(',', ' ', 1)}")
            raise gdb.GdbError("The stub has no GPU tables. Connect to warpstub instead of gdbserver.")
        data += re.sub(rb"(?s)}(.)", lambda escape: bytes([escape[1][0] ^ 0x20]), reply[1:])
        if reply[:1] == b"l":
            return data.decode()


@_exported
def warp_places() -> dict[int, str]:
    """The block and thread of each of gdb's threads that is a warp."""
    details = {thread.global_num: thread.details or "" for thread in _threads()}
    return {number: place for number, place in details.items() if place.startswith("block (")}


def _frames(thread: int) -> Iterator[gdb.Frame]:
    _select(thread)
    frame: gdb.Frame | None = gdb.newest_frame()
    while frame:
        yield frame
        frame = frame.older()


def _variables(frame: gdb.Frame) -> Iterator[gdb.Symbol]:
    # A frame with no debug information has no block.
    with contextlib.suppress(RuntimeError):
        block: gdb.Block | None = frame.block()
        while block:
            yield from (symbol for symbol in block if symbol.is_variable or symbol.is_argument)
            block = None if block.function else block.superblock


@_exported
def locals_inside(thread: int, level: int) -> list[str]:
    """The names of the variables in the frames that are inside the one at this level."""
    return [symbol.name for frame in islice(_frames(thread), level) for symbol in _variables(frame)]


@_exported
def names_in_scope(thread: int, level: int, are_arguments: bool) -> list[str]:
    """A variable that another of its name hides is left out, since the name would give the other's value."""
    visible: dict[str, bool] = {}
    for frame in islice(_frames(thread), level, level + 1):
        for symbol in _variables(frame):
            visible.setdefault(symbol.name, symbol.is_argument)
    return [name for name, is_argument in visible.items() if is_argument == are_arguments]


@_exported
def source_file_at(address: str) -> str | None:
    table = gdb.find_pc_line(int(address, 16)).symtab
    return table.fullname() if table else None


def _adapter_module(name: str, member: str) -> ModuleType:
    """Two things that a GPU needs have no request, so they are done to the inside of gdb's adapter."""
    module = sys.modules.get(f"gdb.dap.{name}")
    if module is None or not hasattr(module, member):
        raise gdb.GdbError(f"This extension does not know gdb {gdb.VERSION}. Update it, or use gdb 16 to 18.")
    return module


@_exported
def forget(frames_too: bool) -> None:
    """The adapter keeps frames and values until the program runs, so it would show those of the previous lane."""
    caches = {"varref": "clear_vars", "scopes": "clear_scopes", "globalvars": "clear"}
    for module, clear in (caches | ({"frames": "_clear_frame_ids"} if frames_too else {})).items():
        getattr(_adapter_module(module, clear), clear)(None)


class _StaysStopped:
    """The adapter takes a new thread as a sign that the program runs. A warp becomes a thread when it is focused."""

    def __init__(self) -> None:
        self.events = _adapter_module("events", "inferior_running")
        self.is_stopped = gdb.selected_thread() is not None
        gdb.events.stop.connect(lambda _: self.note(is_stopped=True))
        gdb.events.cont.connect(lambda _: self.note(is_stopped=False))
        gdb.events.exited.connect(lambda _: self.note(is_stopped=False))
        gdb.events.new_thread.connect(lambda _: self.correct())

    def note(self, is_stopped: bool) -> None:
        self.is_stopped = is_stopped

    def correct(self) -> None:
        if self.is_stopped:
            vars(self.events)["inferior_running"] = False


@_exported
def adapt_to_warps() -> None:
    """This fails in a gdb that cannot be adapted, before that has shown anything wrong."""
    forget(frames_too=True)
    _StaysStopped()
