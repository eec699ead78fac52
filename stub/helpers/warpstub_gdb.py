"""The part of warpstub's helper that needs Python: SASS, small floats, address spaces and hints to the stub."""

from __future__ import annotations

import re
from typing import Any

import gdb
from small_floats import decode_small_float

_INSTRUCTION_SIZE = 16


def _monitor(command: str) -> str:
    reply = str(gdb.execute(f"monitor {command}", to_string=True))
    if reply.startswith("warpstub: "):
        raise gdb.GdbError(reply.strip())
    return reply


class _SmallFloat:
    def __init__(self, text: str) -> None:
        self.text = text

    def to_string(self) -> str:
        return self.text


def _find_printer(value: gdb.Value) -> _SmallFloat | None:
    kind = value.type.strip_typedefs()
    name = kind.name or ""
    if kind.code != gdb.TYPE_CODE_STRUCT or decode_small_float(name, 0) is None or value.is_optimized_out:
        return None
    return _SmallFloat(str(decode_small_float(name, int(value[kind.fields()[0]]))))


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
        def __call__(self, info: Any) -> Any:
            address = info.address % 2**64
            if address >> 44 != 0xFFFFA:
                return None
            try:
                text = _monitor(f"cuda disassemble {address:#x} 1").partition(":")[2].strip()
            except gdb.GdbError as error:
                text = f"<{error}>"
            return gdb.disassembler.DisassemblerResult(_INSTRUCTION_SIZE, text or "<padding>")

    gdb.disassembler.register_disassembler(Sass("warpstub"))  # type: ignore[arg-type]


def _may_be_for_gpu(breakpoint: gdb.Breakpoint) -> bool:
    """A name that gdb has found on the host can still be a kernel's too, so few are ruled out."""
    place = breakpoint.location if breakpoint.enabled else None
    return place is not None and not re.search(r"^\*|(^|\s)main$|\.c:\d+$|\.c -line \d+$", place)


class _Hints(gdb.Command):
    """Used by warpstub's other commands."""

    def __init__(self) -> None:
        super().__init__("_warpstub_catch_up", gdb.COMMAND_OBSCURE)
        self.sent: tuple[object, bool] | None = None
        self.is_deferring = False
        for event in (gdb.events.breakpoint_created, gdb.events.breakpoint_modified):
            event.connect(lambda _: self.update())
        gdb.events.breakpoint_deleted.connect(self.update)
        gdb.events.new_objfile.connect(self.note_file)
        gdb.events.stop.connect(lambda _: self.catch_up())
        gdb.events.exited.connect(lambda _: self.defer(False))
        gdb.events.connection_removed.connect(lambda _: self.defer(False))

    def invoke(self, argument: str, from_tty: bool) -> None:
        self.catch_up()

    def update(self, deleted: gdb.Breakpoint | None = None) -> None:
        """Tells the stub whether the driver must be armed. It cannot see a breakpoint that has no address yet."""
        breakpoints = [found for found in gdb.breakpoints() if found is not deleted]
        connection = gdb.selected_inferior().connection
        hint = (connection, any(map(_may_be_for_gpu, breakpoints)))
        if breakpoints:
            self.defer(False)
        if isinstance(connection, gdb.RemoteTargetConnection) and hint != self.sent:
            try:
                is_warpstub = connection.send_packet(f"QWarpstubBreakpoints:{hint[1]:d}") == b"OK"
                self.sent = hint if is_warpstub else None
            except gdb.error:
                pass

    def note_file(self, event: gdb.NewObjFileEvent) -> None:
        """With no breakpoint to place, the libraries that a running program opens can wait for the next stop."""
        objfile = event.new_objfile
        self.update()
        if objfile.progspace and objfile.filename == objfile.progspace.filename:
            self.defer(False)
        elif "/libc.so" in (objfile.filename or "") and self.sent and not gdb.breakpoints():
            self.defer(self.sent[0] is gdb.selected_inferior().connection)

    def defer(self, is_wanted: bool) -> None:
        if is_wanted != self.is_deferring and (self.is_deferring or gdb.parameter("auto-solib-add")):
            self.is_deferring = is_wanted
            gdb.set_parameter("auto-solib-add", not is_wanted)

    def catch_up(self) -> None:
        if self.is_deferring:
            gdb.execute("sharedlibrary", to_string=True)


gdb.pretty_printers.append(_find_printer)
for _space in ("shared", "local", "parameter", "global", "generic", "constant"):
    _Space(_space)
# These came with gdb 13.
if hasattr(gdb, "RemoteTargetConnection") and hasattr(gdb, "BreakpointLocation"):
    _register_disassembler()
    _Hints().update()
    try:
        gdb.execute("help hook-stop", to_string=True)
    except gdb.error:
        # Unlike the event, this runs before the frame is printed. A hook of the user's own is left alone.
        gdb.execute("define hook-stop\n_warpstub_catch_up\nend")
