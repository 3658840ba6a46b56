"""One HTML file from a template, with its styles, scripts and data inside it."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from plotly.offline import get_plotlyjs

from accountant_server import percentages
from accountant_server.pages import wording
from accountant_server.planning.figures import figure


def _as_text(value: object) -> object:
    """HTML escaping leaves control characters alone, and some of them reorder what is shown."""
    return wording.escaped(value) if type(value) is str else value


def _as_typed(text: str) -> Markup:
    """Isolates right-to-left words, or a browser would swap the values on each side of a comma."""
    safe = escape(wording.escaped(text.replace("\r\n", "\n")))
    return Markup(wording.RIGHT_TO_LEFT.sub(r"<bdi>\g<0></bdi>", str(safe)))


_TEMPLATES = Environment(
    loader=PackageLoader("accountant_server.pages"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
)
_TEMPLATES.filters |= {
    "as_typed": _as_typed,
    "percent": percentages.percent,
    "percent_left": percentages.percent_left,
    "figure": figure,
    "at_most": wording.at_most,
    "counted": wording.counted,
    "commas": "{:,}".format,
    "day": "{0.day} {0:%B %Y}".format,
    "minute": "{0.day} {0:%b %Y, %H:%M}".format,
}
_TEMPLATES.globals |= {
    "privacy_amounts": wording.privacy_amounts,
    "asked_and_left": percentages.asked_and_left,
    "is_used_up": percentages.is_used_up,
}


def render(page: str, data: object, **context: Any) -> str:
    """`page` names a template and its script, which finds `data` under that name."""
    scripts = [get_plotlyjs(), _read("drawing.js"), _read(f"{page}.js")]
    return _TEMPLATES.get_template(f"{page}.html").render(
        policy=_security_policy(scripts),
        scripts=map(Markup, scripts),
        styles=Markup(_read("page.css")),
        data=data,
        **context,
    )


def _read(name: str) -> str:
    return (files("accountant_server.pages") / "templates" / name).read_text(encoding="utf-8")


def _security_policy(scripts: list[str]) -> str:
    """No request may leave the page, and only these very scripts may run."""
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()) for script in scripts)
    allowed = " ".join(f"'sha256-{digest.decode()}'" for digest in digests)
    return (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
