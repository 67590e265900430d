"""Rendering a template as one self-contained HTML file."""

from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from opconform import __version__
from opconform.reports.changes import SECTIONS
from opconform.reports.conventions import ERRORS
from opconform.reports.files import replacing
from opconform.reports.wording import STATUS_WORDS
from opconform.results.explain import command, counted

PAGE = Path(__file__).parent / "page"
_OPENING = "<!doctype html>\n<!-- Written by opconform. -->\n"


def write_page(wanted: Path, **values: object) -> Path:
    """The template has the same name as the file."""
    templates = Environment(
        loader=FileSystemLoader(PAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"counted": counted, "number": "{:,}".format}
    templates.globals |= {
        "asset": lambda name: (PAGE / name).read_text(encoding="utf-8"),
        "link": lambda **view: "#" + urlencode(view, errors="replace"),
        "command": command,
        "styles": SECTIONS,
        "words": STATUS_WORDS,
        "errors_section": ERRORS,
        "version": __version__,
    }
    with replacing(wanted, _OPENING) as (path, file):
        file.write(_OPENING + templates.get_template(wanted.name).render(values))
    return path
