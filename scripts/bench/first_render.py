"""A pack scene's own first render, which parses and compiles it, beside the 0.1 release."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from zipfile import ZipFile

from measure import Ratio

from scenebook import Registry

RELEASED = Path(__file__).resolve().parents[2] / "tests" / "released" / "0.1"
PACKS = ("conversation", "vtuber")
# Another scene is rendered first, so that no import is timed.
PROGRAM = """
import sys, time
from statistics import mean
from scenebook import Registry
warm, values, packs = eval(sys.argv[1])
Registry.from_files(warm).render("warm", a="b")
seconds = []
for folder, scenes in packs.items():
    registry = Registry.from_files(folder)
    for scene in scenes:
        began = time.thread_time()
        registry.render(scene, **values[scene]).messages
        seconds.append(time.thread_time() - began)
print(mean(seconds))
"""


def first_render(folder: Path) -> Iterator[Ratio]:
    with ZipFile(next(RELEASED.glob("*.whl"))) as wheel:
        wheel.extractall(old := folder / "0.1")
    (warm := folder / "warm").mkdir()
    (warm / "warm.md").write_text("<<a>>")
    packs: dict[str, list[str]] = {}
    values = {}
    for pack in (str(old / "scenebook" / "packs" / name) for name in PACKS):
        with Registry.from_files(pack) as registry:
            for scene in (each.scene for each in registry.snapshot().scenes()):
                packs.setdefault(pack, []).append(scene)
                variables = registry.get(scene).variables.items()
                values[scene] = {name: "text" for name, each in variables if each.required}

    def run(**environment: str) -> float:
        command = [sys.executable, "-c", PROGRAM, repr((str(warm), values, packs))]
        return float(subprocess.check_output(command, env=os.environ | environment))

    ours, theirs = map(
        median, zip(*((run(), run(PYTHONPATH=str(old))) for _ in range(7)), strict=True)
    )
    yield Ratio("a pack scene's own first render", "scenebook 0.1", ours, theirs, at_most=1.67)
