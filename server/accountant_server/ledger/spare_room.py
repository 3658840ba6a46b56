"""Disk that is set aside beside a SQLite ledger, so that a full disk stops no revocation."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

SPARE_BYTES = 4 << 20
_NEARLY_FULL = 1 << 20


class SpareRoom:
    """A file that is deleted when the disk is nearly full, and written again when it is not."""

    def __init__(self, ledger: Path) -> None:
        self._file = ledger.with_name(f"{ledger.name}.spare")
        self.is_kept = False

    def adjust(self) -> None:
        with suppress(OSError):  # SQLite will report what is wrong with the folder
            free = shutil.disk_usage(self._file.parent).free
            self.is_kept = free >= _NEARLY_FULL and self._file.exists()
            if free < _NEARLY_FULL:
                self._file.unlink(missing_ok=True)
            elif not self.is_kept and free > 3 * SPARE_BYTES:
                self._file.write_bytes(os.urandom(SPARE_BYTES))  # which no file system compresses
                self.is_kept = True
