"""Installs fedp2p outside the checkout, runs its demo to the end, and loads the dashboard meanwhile.

    python -m benchmarks.install [wheel] [git] [--reuse-dependencies]

`git` installs the last commit. Versions are those of constraints.txt.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import sysconfig
import time
from functools import partial
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

from benchmarks.records import measured
from tests.harness.federation import TINY_MODEL, scratch_folder

CHECKOUT = Path(__file__).resolve().parents[1]
DASHBOARD = CHECKOUT / "fedp2p" / "status" / "dashboard"
QUIETLY = ["--quiet", "--disable-pip-version-check"]


def installed(source: str, folder: Path, reuse_dependencies: bool) -> Path:
    """The new environment's folder of programs."""
    requirement = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        # By way of the source archive, as a release is built.
        _run(folder, sys.executable, "-m", "build", "--outdir", folder, CHECKOUT)
        requirement = str(next(folder.glob("*.whl")))
    _run(folder, sys.executable, "-m", "venv", folder / "venv")
    programs = folder / "venv" / "bin"
    flags = ["--no-deps"] if reuse_dependencies else ["--constraint", CHECKOUT / "constraints.txt"]
    _run(folder, programs / "pip", "install", *QUIETLY, *flags, requirement)
    if reuse_dependencies:
        packages = next((folder / "venv").glob("lib/python*/site-packages"))
        (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    imported = _run(folder, programs / "python", "-c", "import fedp2p; print(fedp2p.__file__)")
    assert Path(imported.strip()).resolve().is_relative_to(folder.resolve()), f"fedp2p comes from {imported}"
    return programs


def try_install(source: str, model: str, reuse_dependencies: bool) -> dict[str, Any]:
    with scratch_folder() as folder:
        began = time.monotonic()
        programs = installed(source, folder, reuse_dependencies)
        install_s = time.monotonic() - began
        command = [str(programs / "fedp2p"), "demo", "--json", f"--model={model}"]
        with subprocess.Popen(
            command, cwd=folder, env=_environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as demo:
            assert demo.stderr is not None
            urls = (url for line in demo.stderr for url in re.findall(r"http://127\.0\.0\.1:\d+", line))
            files = _load_dashboard(next(urls))
            output, log = demo.communicate()
        assert demo.returncode == 0, log
    result = json.loads(output)
    return {
        "install_seconds": install_s,
        "demo_seconds": result["seconds"],
        "states": [peer["state"] for peer in result["peers"]],
        "hashes": len({peer["model_hash"] for peer in result["peers"]}),
        "dashboard_files_loaded": files,
    }


def _load_dashboard(url: str) -> int:
    files = [path.name for path in DASHBOARD.iterdir() if path.name != "index.html"]
    routes = ["", "status", *(f"dashboard/{name}" for name in files)]
    for route in routes:
        with build_opener(ProxyHandler({})).open(f"{url}/{route}") as response:
            assert response.read(), f"/{route} is empty"
    return 1 + len(files)


def _run(folder: Path, *command: object) -> str:
    words = list(map(str, command))
    return subprocess.check_output(words, cwd=folder, env=_environment(), text=True)


def _environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", default=["wheel", "git"])
    parser.add_argument("--model", default=TINY_MODEL)
    parser.add_argument(
        "--reuse-dependencies",
        action="store_true",
        help="take them from this environment: quick, but blind to one missing from pyproject.toml",
    )
    arguments = parser.parse_args()
    reuse = arguments.reuse_dependencies
    for source in arguments.sources:
        key = f"{source}, {'reused' if reuse else 'fresh'} dependencies, {arguments.model}"
        result = measured("install", key, partial(try_install, source, arguments.model, reuse))
        print(f"{key}: {json.dumps(result)}", flush=True)


if __name__ == "__main__":
    main()
