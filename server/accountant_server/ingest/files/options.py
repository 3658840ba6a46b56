"""The settings that say what a file cannot say for itself."""

from dataclasses import dataclass

from accountant_server.errors import InvalidRequest


@dataclass(frozen=True)
class FileOptions:
    """An empty string is a setting that was not given."""

    delimiter: str = ""
    decimal: str = ""
    date_order: str = ""
    encoding: str = ""
    sheet: str = ""
    no_header: bool = False
    no_quoting: bool = False

    @property
    def delimiters(self) -> str:
        """The characters that may separate fields."""
        return "\t" if self.delimiter in ("tab", r"\t") else self.delimiter or ",;\t|"

    def check(self) -> None:
        given = self.delimiters if self.delimiter else ","
        if len(given) != 1 or not given.isascii() or given in '"\r\n\0':
            raise InvalidRequest('--delimiter takes one ASCII character, such as ";", or "tab".')
        if self.decimal not in ("", ".", ","):
            raise InvalidRequest('--decimal takes "." or ",".')
        if self.date_order not in ("", "dmy", "mdy", "ymd"):
            raise InvalidRequest("--date-order takes dmy, mdy or ymd.")
