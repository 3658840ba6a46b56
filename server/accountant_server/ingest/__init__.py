"""Files into tables, by the declared types and never by guessed ones.

A refusal or a note from here may quote a value of the file. It is for the steward who sent the
file, and belongs in no log or journal.
"""

from accountant_server.ingest.files.drafting import draft
from accountant_server.ingest.files.options import FileOptions

__all__ = ["FileOptions", "draft"]
