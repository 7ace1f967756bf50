"""A pack scene's own first render, which parses and compiles it, beside the 0.1 release."""

from collections.abc import Iterator
from pathlib import Path

from measure import Ratio
from peers import beside_release, released

from scenebook import Registry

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
    old = released("0.1", folder)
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
    given = repr((str(warm), values, packs))
    ours, theirs = beside_release("0.1", folder, PROGRAM, given, turns=7)
    yield Ratio("a pack scene's own first render", "scenebook 0.1", ours, theirs, at_most=1.67)
