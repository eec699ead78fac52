import functools
import glob
import re

import gdb
from packets import send_packet
from sought_words import condition_words, place_word


def _is_shadow(objfile: gdb.Objfile) -> bool:
    """The stub's objects are at addresses that no process can map."""
    return "<in-memory@0xffff" in (objfile.username or "")


@functools.lru_cache
def _build_ids(folders: str) -> list[str]:
    """The first digits of each build id for which these folders have debug information."""
    paths = (path for folder in folders.split(":") for path in glob.glob(f"{glob.escape(folder)}/.build-id/*/*.debug"))
    return sorted({"".join(path.split("/")[-2:])[:8] for path in paths})


def _condition_of(found: gdb.Breakpoint) -> str:
    """Python is not told the condition of a pending breakpoint, which gdb has yet to parse."""
    if not found.pending:
        return found.condition or ""
    listing = str(gdb.execute(f"info breakpoints {found.number}", to_string=True))
    return " ".join([found.condition or "", *re.findall(r"<PENDING>.*?\sif\b(.*)", listing)])


def _has_several_locations(found: gdb.Breakpoint) -> bool:
    """If gdb read libraries at a hit of such a breakpoint, it would lose track of which location was hit."""
    return len(found.locations) > 1


def _sought_words() -> list[tuple[str, str]] | None:
    """What a library must hold to matter to a breakpoint, with the kinds of `QWarpstubSought`, if that is certain."""
    most_build_ids, words = 2000, []
    for found in gdb.breakpoints():
        # A script's breakpoint can look at anything when it is hit.
        is_plain = type(found) is gdb.Breakpoint and found.type in (gdb.BP_BREAKPOINT, gdb.BP_HARDWARE_BREAKPOINT)
        place, names = place_word(found.location or ""), condition_words(_condition_of(found))
        if not is_plain or _has_several_locations(found) or place is None or names is None:
            return None
        words += [("p", place), *(("c", name) for name in names)]
    folders, root = str(gdb.parameter("debug-file-directory")), str(gdb.parameter("sysroot") or "")
    build_ids = _build_ids(folders)
    downloads = gdb.parameter("debuginfod urls") and gdb.parameter("debuginfod enabled") != "off"
    ignores_case = "off" in str(gdb.execute("show case-sensitive", to_string=True))
    # With another root, gdb reads other files than the stub would search.
    if downloads or ignores_case or root not in ("", "/", "target:", "target:/") or len(build_ids) > most_build_ids:
        return None
    return words + [("d", start) for start in build_ids]


class Libraries:
    """Delays the news of loaded libraries until the next stop, as long as gdb has no breakpoint to place in them.

    With no breakpoint gdb hears neither of the libraries nor of the threads that open them. With some, it hears only of
    the libraries in which the stub finds their names.
    """

    def __init__(self) -> None:
        self.holder: object = None
        self.seeker: gdb.RemoteTargetConnection | None = None
        self.numbers = {found.number for found in gdb.breakpoints()}
        self.is_stale = False
        # The delay can begin once gdb has loaded this file. It is the vDSO during `run`, and libc otherwise.
        self.awaited: str | None = None
        gdb.events.cont.connect(lambda _: self.await_file("/libc.so"))
        gdb.events.before_prompt.connect(lambda *_: self.await_file(None))
        gdb.events.new_objfile.connect(self.note_file)
        gdb.events.stop.connect(lambda _: self.catch_up())
        gdb.events.breakpoint_created.connect(lambda found: self.numbers.add(found.number))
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
        elif self.seeker and _is_shadow(objfile) and any(map(_has_several_locations, gdb.breakpoints())):
            self.catch_up()
        elif self.awaited and self.awaited in (objfile.filename or ""):
            self.hold()

    def hold(self) -> None:
        inferior, *others = gdb.inferiors()
        must_hear = others or gdb.parameter("non-stop") or gdb.parameter("stop-on-solib-events")
        # Python is not told of a dprintf or a tracepoint, which shows only as a number that is missing.
        has_unlisted = not self.numbers.issuperset(range(1, int(gdb.convenience_variable("bpnum") or 0) + 1))
        if must_hear or has_unlisted or not (inferior.pid and gdb.parameter("auto-solib-add")):
            return
        if gdb.breakpoints():
            self.seek(inferior.connection)
            return
        table = str(gdb.execute("maintenance info breakpoints", to_string=True))
        addresses = re.findall(r"shlib events .*?0x(\w+)", table)
        if addresses and send_packet(inferior.connection, f"QWarpstubHold:{';'.join(addresses)}"):
            self.holder, self.is_stale = inferior.connection, True
            gdb.set_parameter("auto-solib-add", False)

    def seek(self, connection: object) -> None:
        if self.seeker or not isinstance(connection, gdb.RemoteTargetConnection):
            return
        items = ";".join(f"{kind},{word.encode().hex()}" for kind, word in _sought_words() or [])
        if items and send_packet(connection, f"QWarpstubSought:{items}"):
            self.seeker = connection

    def release(self, is_gone: bool = False) -> None:
        if self.seeker:
            # The stub says whether it has left out a library.
            self.is_stale |= not send_packet(self.seeker, "QWarpstubSought:")
            self.seeker = None
        if self.holder and (is_gone or send_packet(self.holder, "QWarpstubHold:")):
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
            # If the dynamic linker has probes, gdb caches the list of libraries. Setting this path discards the cache.
            gdb.execute(f"set solib-search-path {gdb.parameter('solib-search-path') or ''}", to_string=True)
