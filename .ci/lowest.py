"""Prints pip constraints that pin each runtime dependency to the lowest version allowed."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
needed = [extras[name] for name in ("documents", "sqlite", "redis", "otel")]
for requirement in sorted({*project["dependencies"], *(it for group in needed for it in group)}):
    if not requirement.startswith("fetchcache"):
        print(re.sub(r"(?:\[.*\])?>=([\d.]+).*", r"==\1", requirement))
