"""Says where the forward pass made the node that this thread is executing. The library provides `give_address`."""

import ctypes
import re
import sys

node = sys.modules["torch"]._C._current_autograd_node()
entries = node.metadata.get("traceback_", []) if node else []
places = [re.match(r'\s*File "(.*)", line (\d+), in (.*)', entry) for entry in reversed(entries)]
fields = [field for place in places if place for field in (f"{node.name()} of {place[3]}", place[1], place[2])]
text = "\0".join(["", *fields]).encode(errors="replace")
ctypes.PYFUNCTYPE(None, ctypes.c_char_p, ctypes.c_size_t)(globals()["give_address"])(text, len(text))
