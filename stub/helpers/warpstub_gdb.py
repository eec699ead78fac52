"""This part of warpstub's script for gdb needs Python.

It disassembles GPU code, prints small floats, adds functions for address spaces, and sends hints to the stub.
"""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Callable

import gdb
from libraries import Libraries
from packets import send_packet
from small_floats import SMALL_FLOATS, decode_small_float

_FIRST_CODE = 0xFFFFA << 44
_INSTRUCTION_SIZE = 16
_VDSO = 0xFFFF900000010000


def _monitor(command: str) -> str:
    reply = str(gdb.execute(f"monitor {command}", to_string=True))
    if reply.startswith("warpstub: "):
        raise gdb.GdbError(reply.strip())
    return reply


class _Monitor(gdb.Command):
    """Used by warpstub's other commands."""

    def invoke(self, argument: str, from_tty: bool) -> None:
        # gdb prints a reply with a system call for each character, and a full GPU's table has 40,000.
        is_table = argument.startswith("helper info ")
        try:
            gdb.write(gdb.execute(f"monitor {argument}", to_string=is_table) or "", gdb.STDERR)
        except gdb.error as error:
            raise gdb.GdbError(str(error)) from None


def _gather_tables() -> None:
    """Makes each table print in one piece. gdb/MI already does that, in a stream that Python cannot write to."""
    with contextlib.suppress(OSError), open("/proc/self/cmdline", "rb") as arguments:
        if not re.search(rb"\0--?(i|int\w*|ui)[=\0]mi", arguments.read()):
            _Monitor("_warpstub_monitor", gdb.COMMAND_OBSCURE)
            gdb.set_convenience_variable("_warpstub_gathers_tables", 1)


class _SmallFloat:
    def __init__(self, text: str) -> None:
        self.text = text

    def to_string(self) -> str:
        return self.text


def _find_printer(value: gdb.Value) -> _SmallFloat | None:
    kind = value.type.strip_typedefs()
    is_printed_by_gdb = kind.code == gdb.TYPE_CODE_FLT
    if kind.name not in SMALL_FLOATS or kind.sizeof > 2 or is_printed_by_gdb or value.is_optimized_out:
        return None
    # A cast to a vector of the same size keeps the bytes, whatever the type.
    data = value.cast(gdb.lookup_type("unsigned char").vector(kind.sizeof - 1))
    return _SmallFloat(decode_small_float(kind.name, sum(int(data[at]) << 8 * at for at in range(kind.sizeof))))


class _Space(gdb.Function):
    """Return a pointer to an address in a GPU address space, as the selected lane sees it.
    Usage: *(int *) $shared(ADDRESS), and so for $local, $parameter, $global, $generic and $constant(BANK, OFFSET)"""

    def __init__(self, space: str) -> None:
        super().__init__(space)
        self.space = space

    def invoke(self, *arguments: gdb.Value) -> gdb.Value:
        gdb.execute("_warpstub_probe")
        numbers = " ".join(hex(int(argument) % 2**64) for argument in arguments)
        address = int(_monitor(f"cuda address {self.space} {numbers}"), 16)
        return gdb.Value(address).cast(gdb.lookup_type("void").pointer())


def _register_disassembler() -> None:
    import gdb.disassembler

    class Sass(gdb.disassembler.Disassembler):
        def __call__(self, info: gdb.disassembler.DisassembleInfo) -> gdb.disassembler.DisassemblerResult | None:
            address = info.address % 2**64
            if not _is_gpu_code(address):
                return None
            # gdb refuses a length that none of the host's instructions has.
            length = 4 if info.architecture.name() == "aarch64" else _INSTRUCTION_SIZE
            if address % _INSTRUCTION_SIZE >= length:
                return gdb.disassembler.DisassemblerResult(length, "...")
            try:
                text = _monitor(f"cuda disassemble {address:#x} 1").partition(":")[2].strip()
            except gdb.GdbError as error:
                text = f"<{error}>"
            return gdb.disassembler.DisassemblerResult(length, text or "<padding>")

    gdb.disassembler.register_disassembler(Sass("warpstub"))  # type: ignore[arg-type]


def _may_be_for_gpu(breakpoint: gdb.Breakpoint) -> bool:
    """A name that gdb has found on the host can also belong to a kernel, so few breakpoints are ruled out."""
    place = breakpoint.location if breakpoint.enabled else None
    return place is not None and not re.search(r"^\*|(^|\s)main$|\.c:\d+$|\.c -line \d+$", place)


def _hook(commands: str, action: Callable[[], None]) -> None:
    """Runs `action` before each of these commands, unless the user has a hook of their own there."""

    class Action(gdb.Command):
        """Used by warpstub's other commands."""

        def invoke(self, argument: str, from_tty: bool) -> None:
            action()

    Action(f"_warpstub_{action.__name__}", gdb.COMMAND_OBSCURE)
    for command in commands.split():
        try:
            gdb.execute(f"help hook-{command}", to_string=True)
        except gdb.error:
            gdb.execute(f"define hook-{command}\n_warpstub_{action.__name__}\nend")


def _is_gpu_code(address: int | None) -> bool:
    return (address or 0) % 2**64 >> 44 == _FIRST_CODE >> 44


class _Runs:
    """Keeps GPU breakpoints usable between runs, when gdb knows no GPU code.

    Without this, gdb would refuse a condition such as `threadIdx.x == 3`, and would disable each breakpoint that it
    cannot find again.
    """

    def __init__(self) -> None:
        self.count = 0
        self.at_risk: list[gdb.Breakpoint] = []
        gdb.events.new_objfile.connect(self.enable_again)
        gdb.events.stop.connect(lambda _: self.keep_only_lost())

    def is_lost(self, found: gdb.Breakpoint) -> bool:
        return found in self.at_risk and found.is_valid() and not found.enabled

    def keep_only_lost(self) -> None:
        self.at_risk = list(filter(self.is_lost, self.at_risk))

    def enable_again(self, event: gdb.NewObjFileEvent) -> None:
        if "in-memory" in (event.new_objfile.username or ""):
            for found in filter(self.is_lost, self.at_risk):
                found.enabled = True

    def load_preview(self) -> None:
        inferior = gdb.selected_inferior()
        if self.count or inferior.pid or not isinstance(inferior.connection, gdb.RemoteTargetConnection):
            return
        with contextlib.suppress(gdb.error, UnicodeError):
            program = gdb.parameter("remote exec-file") or inferior.progspace.filename
            # gdb would run each line of a name as a command.
            while "\n" not in str(program):
                path = f"target:/warpstub/preview/{self.count}/{program}"
                gdb.execute(f"add-symbol-file {shlex.quote(path)}", to_string=True)
                self.count += 1

    def prepare_run(self) -> None:
        self.keep_only_lost()
        enabled = (found for found in gdb.breakpoints() if found.enabled and found.location)
        self.at_risk += [found for found in enabled if any(_is_gpu_code(place.address) for place in found.locations)]
        for number in range(self.count):
            with contextlib.suppress(gdb.error):
                gdb.execute(f"remove-symbol-file -a {_FIRST_CODE + (number << 28):#x}", to_string=True)
        self.count = 0


class _Hints:
    """Tells the stub whether a breakpoint may be in GPU code, so that it turns on the driver's debugging mode.

    It also names the places, so that the stub shows gdb those kernels even if they have no line information.
    The stub cannot know this by itself, because gdb does not send it a breakpoint that has no address yet.
    """

    def __init__(self, runs: _Runs) -> None:
        self.runs = runs
        self.sent: tuple[object, list[str]] | None = None
        for event in (gdb.events.breakpoint_created, gdb.events.breakpoint_modified, gdb.events.new_objfile):
            event.connect(lambda _: self.update())
        gdb.events.breakpoint_deleted.connect(self.update)

    def update(self, deleted: gdb.Breakpoint | None = None) -> None:
        breakpoints = (found for found in gdb.breakpoints() if found is not deleted)
        places = [str(found.location) for found in breakpoints if _may_be_for_gpu(found) or self.runs.is_lost(found)]
        connection = gdb.selected_inferior().connection
        if (connection, places) != self.sent:
            # The stub takes a helper that sends no version for the first one.
            send_packet(connection, "QWarpstubHelper:2")
            send_packet(connection, f"QWarpstubPlaces:{';'.join(place.encode().hex() for place in places)}")
            self.sent = (
                (connection, places) if send_packet(connection, f"QWarpstubBreakpoints:{bool(places):d}") else None
            )


class _Conditions:
    """Sends the stub the text of each condition in GPU code, so that it can test every lane.

    gdb compiles no condition on floats for the stub, and would test it in one lane of one warp.
    """

    def __init__(self) -> None:
        self.sent: dict[tuple[object, int], str] = {}
        for event in (gdb.events.breakpoint_created, gdb.events.breakpoint_modified, gdb.events.new_objfile):
            event.connect(lambda _: self.update())
        gdb.events.breakpoint_deleted.connect(self.update)

    def update(self, deleted: gdb.Breakpoint | None = None) -> None:
        enabled = [found for found in gdb.breakpoints() if found is not deleted and found.enabled]
        relevant = enabled if any(found.condition for found in enabled) else []
        places = [(place, found.condition) for found in relevant for place in found.locations if place.enabled]
        for inferior in gdb.inferiors():
            own = [
                (place.address % 2**64, condition)
                for place, condition in places
                if _is_gpu_code(place.address) and inferior.num in place.thread_groups
            ]
            plain = {address for address, condition in own if not condition}
            items = "".join(f";{at:x},{str(text).encode().hex()}" for at, text in own if at not in plain)
            key, packet = (inferior.connection, inferior.pid), f"QWarpstubConditions:{inferior.pid:x}{items}"
            if inferior.pid and items != self.sent.get(key, "") and send_packet(inferior.connection, packet):
                self.sent[key] = items


def _find_vdso_after_exec(event: gdb.NewObjFileEvent) -> None:
    """After an exec the stub lists its vDSO among the libraries, but a gdb without XML cannot read that list."""
    objfile = event.new_objfile
    if "/libc.so" not in (objfile.filename or "") or objfile.owner or objfile.progspace != gdb.current_progspace():
        return
    if any(re.match("system-supplied DSO|shared object read", other.filename or "") for other in gdb.objfiles()):
        return
    # Reading there fails if the stub is not warpstub, or has no GPU side.
    with contextlib.suppress(gdb.error):
        gdb.selected_inferior().read_memory(_VDSO, 1)
        gdb.execute(f"add-symbol-file-from-memory {_VDSO:#x}", to_string=True)


def _follow_runs() -> None:
    runs, libraries = _Runs(), Libraries()

    def start_run() -> None:
        runs.prepare_run()
        libraries.await_file("system-supplied DSO")

    _Hints(runs).update()
    _Conditions().update()
    _hook("break tbreak condition", runs.load_preview)
    _hook("start starti attach file", runs.prepare_run)
    _hook("run", start_run)
    _hook("continue", libraries.hold)
    # Unlike gdb's stop event, this hook runs before the frame is printed.
    _hook("stop", libraries.catch_up)


gdb.pretty_printers.append(_find_printer)
for _space in ("shared", "local", "parameter", "global", "generic", "constant"):
    _Space(_space)
# These parts of gdb's Python interface are complete only from gdb 13 on.
if hasattr(gdb, "RemoteTargetConnection") and hasattr(gdb, "BreakpointLocation"):
    _gather_tables()
    _register_disassembler()
    _follow_runs()
    if "--without-expat" in str(gdb.execute("show configuration", to_string=True)):
        gdb.events.new_objfile.connect(_find_vdso_after_exec)
