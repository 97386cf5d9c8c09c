"""Fills in templates. All text is escaped, and no template marks anything that came from a job as safe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from stoker.model.stored import STATES
from stoker.web.dashboard.formats import FILTERS

HERE = Path(__file__).parent

_templates = Environment(
    loader=FileSystemLoader(HERE / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(FILTERS)
_templates.globals["STATES"] = STATES


def render(template: str, context: Mapping[str, Any]) -> str:
    return _templates.get_template(f"{template}.html").render(context)
