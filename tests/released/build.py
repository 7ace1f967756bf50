"""Runs a released build of scenebook beside this one, from the wheel that is kept here."""

import os
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

from tests.support import python


class ReleasedBuild:
    def __init__(self, release, folder):
        (wheel,) = (Path(__file__).parent / release).glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
        self.folder = folder
        self.revision = max(folder.glob("scenebook/migrations/versions/0*.py")).name[:4]
        self.packs = folder / "scenebook" / "packs"

    def python(self, code, *arguments):
        """Run code on that build, and give what it printed."""
        return python(self._checked(code), *arguments, **self._options())

    def start(self, code, *arguments):
        """A running process, with text pipes to its stdin and stdout."""
        command = [sys.executable, "-uc", self._checked(code), *map(str, arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
        return subprocess.Popen(command, **pipes, **self._options())

    def _checked(self, code):
        check = f"import scenebook\nassert scenebook.__file__.startswith({str(self.folder)!r})\n"
        return check + textwrap.dedent(code)

    def _options(self):
        return {"cwd": self.folder, "env": os.environ | {"PYTHONPATH": str(self.folder)}}
