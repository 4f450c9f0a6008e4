"""Prints pip constraints that hold each runtime dependency at its lower bound, for `make test-lowest`."""

import re
import tomllib
from pathlib import Path


def lower_bounds():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"] + project["optional-dependencies"]["ray"]
    return dict(re.fullmatch(r"([\w-]+)>=([\d.]+)", requirement).groups() for requirement in requirements)


if __name__ == "__main__":
    for name, version in lower_bounds().items():
        print(f"{name}=={version}")
