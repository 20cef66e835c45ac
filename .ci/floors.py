"""Print pip constraints that pin each dependency to the lowest version that pyproject.toml allows.

It fails if one that users install has no floor.
"""

import re
import tomllib
from pathlib import Path

settings = (Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8")
project = tomllib.loads(settings)["project"]
for_users = list(project["dependencies"])
for extra, requirements in project["optional-dependencies"].items():
    if extra not in ("test", "dev", "docs", "interop", "peers", "wheel"):
        for_users += requirements
for requirement in for_users:
    if not (found := re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement)):
        raise SystemExit(f"{requirement} has no floor.")
    print(f"{found[1]}=={found[2]}")
