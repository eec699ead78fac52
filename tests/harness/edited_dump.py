"""Changes a core dump into what another driver, or other options, would have written."""

import struct
from pathlib import Path

GLOBAL, LOCAL, SHARED, SMS, WARPS, LANES, METADATA = 2, 3, 4, 11, 14, 15, 22
HEADER = struct.Struct("<IIQQQQIIQQ")
TYPE, ADDRESS, OFFSET, SIZE, ROW_SIZE = 1, 3, 4, 5, 9
FIRST_TYPE, NO_BITS = 0x80000000, 8


class EditedDump:
    def __init__(self, path):
        self.data = bytearray(Path(path).read_bytes())
        (self.table,), (count,) = struct.unpack_from("<Q", self.data, 40), struct.unpack_from("<H", self.data, 60)
        self.headers = [list(HEADER.unpack_from(self.data, self.table + index * HEADER.size)) for index in range(count)]

    def _sections(self, kind):
        return [header for header in self.headers if header[TYPE] == FIRST_TYPE + kind]

    @staticmethod
    def _rows(header):
        return range(header[OFFSET], header[OFFSET] + header[SIZE], header[ROW_SIZE])

    def drop(self, kind, holding=None):
        """Leaves out the sections of a kind, or only the one that holds an address."""
        for header in self._sections(kind):
            if holding is None or 0 <= holding - header[ADDRESS] < header[SIZE]:
                header[TYPE] = NO_BITS
        return self

    def shorten_rows(self, kind, size):
        for header in self._sections(kind):
            rows = b"".join(self.data[start : start + size] for start in self._rows(header))
            self.data[header[OFFSET] : header[OFFSET] + len(rows)] = rows
            header[SIZE], header[ROW_SIZE] = len(rows), size
        return self

    def _replace_nonzero(self, kind, offset, value):
        for header in self._sections(kind):
            for start in self._rows(header):
                if any(self.data[start + offset : start + offset + 4]):
                    struct.pack_into("<I", self.data, start + offset, value)

    def set_exception(self, code):
        self._replace_nonzero(SMS, 8, code)
        self._replace_nonzero(LANES, 32, code)
        return self

    def forget_error_pc(self):
        self._replace_nonzero(SMS, 12, 0)
        self._replace_nonzero(WARPS, 24, 0)
        return self

    def save(self, folder):
        for index, header in enumerate(self.headers):
            HEADER.pack_into(self.data, self.table + index * HEADER.size, *header)
        (path := folder / "edited.nvcudmp").write_bytes(self.data)
        return path
