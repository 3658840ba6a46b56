"""Files into tables, by the declared types and never by guessed ones.

A refusal from here may quote a value of the file. It is for the administrator who sent the file,
and belongs in no log or journal.
"""

from accountant_server.ingest.files.drafting import draft
from accountant_server.ingest.files.options import FileOptions
from accountant_server.ingest.loading import LoadReport, import_file

__all__ = ["FileOptions", "LoadReport", "draft", "import_file"]
