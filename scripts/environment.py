"""Makes the virtual environment that the other scripts run in. Needs only Python."""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def prepare(*requirements: str, folder: str = ".venv", pinned: bool = True) -> Path:
    """Install the requirements unless that is done already, and give the folder of programs.

    With `pinned`, the versions are those of constraints.txt.
    """
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("scenebook needs Python 3.11 or later.")
    home = ROOT / folder
    programs = home / ("Scripts" if os.name == "nt" else "bin")
    if not any(programs.glob("pip*")):
        print(f"Creating {folder}", file=sys.stderr)
        venv.create(home, with_pip=True)
    inputs = [(ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")]
    stamp = home / f"installed-{hashlib.sha256(repr([requirements, inputs]).encode()).hexdigest()}"
    if not stamp.exists():
        print(f"Installing {' '.join(requirements)}", file=sys.stderr)
        constraints = ("--constraint", "constraints.txt") if pinned else ()
        options = ["--quiet", *constraints, *requirements]
        if shutil.which("uv"):  # seconds, where pip takes minutes
            run("uv", "pip", "install", "--python", programs / "python", *options)
        else:
            pip = (programs / "python", "-m", "pip", "--disable-pip-version-check")
            run(*pip, "install", *options)
        stamp.touch()
    return programs


def run(*command: str | Path, **variables: str) -> None:
    """Run a program at the top of the checkout, and stop if it fails."""
    # Without cached bytecode, every process that a test or a benchmark starts compiles it again.
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **variables}
    status = subprocess.run(command, cwd=ROOT, env=variables, check=False).returncode
    if status:
        sys.exit(status)
