# warpstub's helper for gdb: `cuda` and `info cuda`, spelled as in cuda-gdb. Its commands need no Python.
# To load it in every session:  warpstub gdbinit >> ~/.gdbinit

# Reading this address tells the stub which thread is selected, and yields 1 after a focus switch.
define _warpstub_probe
  set $_warpstub_switched = 0
  if $_thread
    set $_warpstub_switched = {int} 0xffff900000002000
  end
end
document _warpstub_probe
Used by warpstub's other commands.
end

# Over a non-stop connection gdb takes new warps for running, and stops them only along with something else.
# This address yields 1 in a thread that can be resumed for that purpose. It does not really run.
define _warpstub_stop_new_warps
  if $_thread && !$_gdb_setting("non-stop") && $_gdb_maint_setting("target-non-stop") == 1
    set $_warpstub_inferior = $_inferior
    set $_warpstub_thread = $_thread
    set $_warpstub_decoy = 0
    thread apply all -q -s set $_warpstub_decoy = !$_warpstub_decoy && $_inferior == $_warpstub_inferior && {int} 0xffff900000002004 ? $_thread : $_warpstub_decoy
    if $_warpstub_decoy
      eval "pipe thread %d | :", $_warpstub_decoy
      pipe with scheduler-locking on -- continue | :
      eval "pipe thread %d | :", $_warpstub_thread
    end
  end
end
document _warpstub_stop_new_warps
Used by warpstub's other commands.
end

# While a dump is being written the probe yields 2 plus its megabytes. The stub cancels it when these polls cease.
define _warpstub_await_dump
  while $_warpstub_switched > 1
    printf "Writing the GPU core dump: %d MB. Ctrl-C cancels it.\n", $_warpstub_switched - 2
    _warpstub_probe
  end
  monitor helper news
end
document _warpstub_await_dump
Used by warpstub's other commands.
end

define _warpstub_send
  # A probe of two bytes adds that this helper can poll.
  if $_thread
    set $_warpstub_switched = {short} 0xffff900000002000
  end
  if $_isvoid($_warpstub_gathers_tables)
    eval "monitor %s", $_warpstub_words
  else
    eval "_warpstub_monitor %s", $_warpstub_words
  end
  _warpstub_probe
  if $_warpstub_switched > 1
    with pagination off -- _warpstub_await_dump
  end
  _warpstub_stop_new_warps
  if $_warpstub_switched
    maintenance flush register-cache
    set $_warpstub_inferior = $_inferior
    set $_warpstub_thread = $_thread
    thread apply all -q -s set $_warpstub_thread = $_inferior == $_warpstub_inferior && $gpufocus ? $_thread : $_warpstub_thread
    eval "thread %d", $_warpstub_thread
  end
end
document _warpstub_send
Used by warpstub's other commands.
end

define cuda
  set $_warpstub_words = "helper cuda"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document cuda
Look at the GPU and move the focus. Every command for the GPU:
  cuda AXIS PLACE...              Move the focus, as in "cuda block (1,0,0) thread 170"
  cuda [AXIS...|all]              Print it. The axes: kernel grid cluster block thread device sm warp lane
  cuda status                     Print the fault, if there is one, and the focus
  cuda explain                    Report on the fault, or on where every warp is and what it waits for
  cuda record [STEPS] FILE        Record the focused block at the next "continue", for "warpstub gdb --replay"
  cuda print EXPRESSION           Its value in every lane of the focused warp
  cuda condition PLACE [EXPR]     Stop at the breakpoints there only in a lane where EXPR holds
  cuda address SPACE ADDRESS      Where to find it: global generic shared local parameter, or constant BANK
  cuda disassemble [ADDR [COUNT]] Print SASS
  cuda dump [full|light] [FILE]   Write a GPU core dump; %p %h %e %t are the pid, host, program and time
  cuda arm|disarm                 Keep the driver's debugger on, or let it go dormant
  info cuda TABLE [AXIS PLACE...] The tables: devices sms warps lanes kernels blocks threads contexts managed
                                  barriers autosteps conditions. A PLACE may also be "all" or "current"
  info cuda lane [AXIS PLACE...]  One lane in detail, with its registers
  autostep [PLACE] [for COUNT [lines|instructions]]
                                  Make a fault there name its exact lane and instruction
  enable|disable|delete autosteps [NUMBER...]
  set cuda NAME VALUE             all_warps on|off, api_failures hide|ignore|stop, coalescing on|off,
                                  break_on_launch none|application|system|all, device NUMBER|all,
                                  dump_on_fault off|full|light, dump_file FILE, watch_stores on|off|GRID
  show cuda [NAME]                Print the settings
end

define info cuda
  set $_warpstub_words = "helper info cuda"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document info cuda
A command for the GPU; see "help cuda".
end

define set cuda
  set $_warpstub_words = "helper set cuda"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document set cuda
A command for the GPU; see "help cuda".
end

define show cuda
  set $_warpstub_words = "helper show cuda"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document show cuda
A command for the GPU; see "help cuda".
end

define autostep
  set $_warpstub_words = "helper autostep"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document autostep
A command for the GPU; see "help cuda".
end

define astep
  set $_warpstub_words = "helper astep"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document astep
A command for the GPU; see "help cuda".
end

define info autosteps
  set $_warpstub_words = "helper info autosteps"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document info autosteps
A command for the GPU; see "help cuda".
end

define enable autosteps
  set $_warpstub_words = "helper enable autosteps"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document enable autosteps
A command for the GPU; see "help cuda".
end

define disable autosteps
  set $_warpstub_words = "helper disable autosteps"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document disable autosteps
A command for the GPU; see "help cuda".
end

define delete autosteps
  set $_warpstub_words = "helper delete autosteps"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document delete autosteps
A command for the GPU; see "help cuda".
end

define info devices
  set $_warpstub_words = "helper info devices"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document info devices
A command for the GPU; see "help cuda".
end

define info sms
  set $_warpstub_words = "helper info sms"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document info sms
A command for the GPU; see "help cuda".
end

define info warps
  set $_warpstub_words = "helper info warps"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document info warps
A command for the GPU; see "help cuda".
end

define info lanes
  set $_warpstub_words = "helper info lanes"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document info lanes
A command for the GPU; see "help cuda".
end

define info kernels
  set $_warpstub_words = "helper info kernels"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document info kernels
A command for the GPU; see "help cuda".
end

define info blocks
  set $_warpstub_words = "helper info blocks"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document info blocks
A command for the GPU; see "help cuda".
end

define info contexts
  set $_warpstub_words = "helper info contexts"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document info contexts
A command for the GPU; see "help cuda".
end

define info managed
  set $_warpstub_words = "helper info managed"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document info managed
A command for the GPU; see "help cuda".
end

define info barriers
  set $_warpstub_words = "helper info barriers"
  set $_warpstub_index = 0
  while $_warpstub_index < $argc
    eval "set $_warpstub_word = \"$arg%d\"", $_warpstub_index++
    eval "set $_warpstub_words = \"%s %s\"", $_warpstub_words, $_warpstub_word
  end
  _warpstub_send
end
document info barriers
A command for the GPU; see "help cuda".
end

# These look to the stub like a breakpoint and a continue, or like single steps. The hint moves one warp, at once.
define _warpstub_solo
  if $_thread
    if (unsigned long) $pc >> 44 == 0xffffa
      monitor helper solo
    end
  end
end
document _warpstub_solo
Used by warpstub's other commands.
end

define hook-until
  _warpstub_solo
end

define hook-finish
  _warpstub_solo
end
define hook-advance
  _warpstub_solo
end

# A watchpoint on GPU memory has a cost, which the stub can tell only when it is asked something.
define hookpost-watch
  if $_thread
    if (unsigned long) $pc >> 44 == 0xffffa
      monitor helper news
    end
  end
end

# Only a gdb with Python has this function.
if !$_isvoid($_as_string)
python
exec(compile(r'''"""The part of warpstub's helper that needs Python: SASS, small floats, address spaces and hints to the stub."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Callable

import gdb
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

_FIRST_CODE = 0xFFFFA << 44
_INSTRUCTION_SIZE = 16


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
    """Not under gdb/MI, which gathers replies by itself, in a stream that Python cannot write to."""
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
        def __call__(self, info: gdb.disassembler.DisassembleInfo) -> gdb.disassembler.DisassemblerResult | None:
            address = info.address % 2**64
            if not _is_gpu_code(address):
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
    """Between runs gdb knows no GPU code. It would refuse a condition such as `threadIdx.x == 3`, and it disables each
    breakpoint that it cannot find again."""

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
        program = gdb.parameter("remote exec-file") or inferior.progspace.filename
        if self.count or inferior.pid or not isinstance(inferior.connection, gdb.RemoteTargetConnection):
            return
        with contextlib.suppress(gdb.error):
            while True:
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


def _send(connection: object, packet: str) -> bool:
    """Whether the connection is to warpstub, and that has taken the packet."""
    try:
        return isinstance(connection, gdb.RemoteTargetConnection) and connection.send_packet(packet) == b"OK"
    except (gdb.error, RuntimeError):
        return False


class _Hints:
    """Tells the stub whether the driver must be armed. It cannot see a breakpoint that has no address yet."""

    def __init__(self, runs: _Runs) -> None:
        self.runs = runs
        self.sent: tuple[object, bool] | None = None
        for event in (gdb.events.breakpoint_created, gdb.events.breakpoint_modified, gdb.events.new_objfile):
            event.connect(lambda _: self.update())
        gdb.events.breakpoint_deleted.connect(self.update)

    def update(self, deleted: gdb.Breakpoint | None = None) -> None:
        breakpoints = (found for found in gdb.breakpoints() if found is not deleted)
        connection = gdb.selected_inferior().connection
        hint = (connection, any(_may_be_for_gpu(found) or self.runs.is_lost(found) for found in breakpoints))
        if hint != self.sent:
            self.sent = hint if _send(connection, f"QWarpstubBreakpoints:{hint[1]:d}") else None


class _Libraries:
    """With no breakpoint to place, the libraries that a running program opens can wait for the next stop. gdb then
    hears of none of them, nor of the threads that open them."""

    def __init__(self) -> None:
        self.holder: object = None
        self.is_stale = False
        # Which objfile shows that gdb is ready to be left out: the vDSO during `run`, and otherwise libc.
        self.awaited: str | None = None
        gdb.events.cont.connect(lambda _: self.await_file("/libc.so"))
        gdb.events.before_prompt.connect(lambda *_: self.await_file(None))
        gdb.events.new_objfile.connect(self.note_file)
        gdb.events.stop.connect(lambda _: self.catch_up())
        for event in (gdb.events.breakpoint_created, gdb.events.new_inferior):
            event.connect(lambda _: self.release())
        for end in (gdb.events.exited, gdb.events.connection_removed):
            end.connect(lambda _: self.forget())

    def await_file(self, name: str | None) -> None:
        self.awaited = name

    def note_file(self, event: gdb.NewObjFileEvent) -> None:
        objfile = event.new_objfile
        if objfile.progspace and objfile.filename == objfile.progspace.filename:
            self.release()
        elif self.awaited and self.awaited in (objfile.filename or ""):
            self.hold()

    def hold(self) -> None:
        inferior, *others = gdb.inferiors()
        must_hear = others or gdb.breakpoints() or gdb.parameter("non-stop") or gdb.parameter("stop-on-solib-events")
        if must_hear or not (inferior.pid and gdb.parameter("auto-solib-add")):
            return
        table = str(gdb.execute("maintenance info breakpoints", to_string=True))
        addresses = re.findall(r"shlib events .*?0x(\w+)", table)
        if addresses and _send(inferior.connection, f"QWarpstubHold:{';'.join(addresses)}"):
            self.holder, self.is_stale = inferior.connection, True
            gdb.set_parameter("auto-solib-add", False)

    def release(self, is_gone: bool = False) -> None:
        if self.holder and (is_gone or _send(self.holder, "QWarpstubHold:")):
            self.holder = None
            gdb.set_parameter("auto-solib-add", True)

    def forget(self) -> None:
        self.release(is_gone=True)
        self.is_stale, self.awaited = False, None

    def catch_up(self) -> None:
        self.awaited = None
        self.release()
        if self.is_stale:
            self.is_stale = False
            # Where the dynamic linker has probes gdb keeps a list of its own, which only such a setting discards.
            gdb.execute(f"set solib-search-path {gdb.parameter('solib-search-path') or ''}", to_string=True)


def _follow_runs() -> None:
    runs, libraries = _Runs(), _Libraries()

    def start_run() -> None:
        runs.prepare_run()
        libraries.await_file("system-supplied DSO")

    _Hints(runs).update()
    _hook("break tbreak condition", runs.load_preview)
    _hook("start starti attach file", runs.prepare_run)
    _hook("run", start_run)
    _hook("continue", libraries.hold)
    # Unlike the event, this runs before the frame is printed.
    _hook("stop", libraries.catch_up)


gdb.pretty_printers.append(_find_printer)
for _space in ("shared", "local", "parameter", "global", "generic", "constant"):
    _Space(_space)
# These came with gdb 13.
if hasattr(gdb, "RemoteTargetConnection") and hasattr(gdb, "BreakpointLocation"):
    _gather_tables()
    _register_disassembler()
    _follow_runs()
''', "warpstub", "exec"), {})
end
end
