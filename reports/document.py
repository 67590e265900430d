"""Rendering a template as one self-contained HTML file."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from opconform.reports.files import replacing

PAGE = Path(__file__).parent / "page"
_OPENING = "<!doctype html>\n<!-- Written by opconform. -->\n"


def write_page(wanted: Path, **values: object) -> Path:
    """The template has the same name as the file."""
    templates = Environment(
        loader=FileSystemLoader(PAGE), autoescape=True, undefined=StrictUndefined
    )
    with replacing(wanted, _OPENING) as (path, file):
        file.write(_OPENING + templates.get_template(wanted.name).render(values))
    return path
