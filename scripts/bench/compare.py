"""Runs the sections, and prints a Markdown table. `run.py` calls this with the peers installed."""

import gc
import logging
import os
import platform
import sqlite3
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from textwrap import fill
from time import monotonic

from budgets import budgets
from chart import draw
from counting import usage
from doors import commands, repository
from first_render import first_render
from importing import importing
from keeping import calls
from measure import Ratio
from reading import unstale, warm
from rendering import packs, shapes
from scaling import scale
from starting import startup
from tenants import tenants
from variants import variants
from writing import publish, seed

SECTIONS = {
    each.__name__: each
    for each in (
        warm,
        shapes,
        packs,
        first_render,
        budgets,
        variants,
        tenants,
        unstale,
        repository,
        commands,
        publish,
        seed,
        importing,
        startup,
        scale,
        usage,
        calls,
    )
}
PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"
START, END = "<!-- written by the benchmark -->", "<!-- end of what the benchmark writes -->"
HEADING = "| work | scenebook | against | theirs | ratio | target |\n" + "|---" * 6 + "|"
PACKAGES = (
    "langfuse",
    "mlflow-skinny",
    "langchain-core",
    "jinja2",
    "minijinja",
    "sqlalchemy",
    "orjson",
)


def setting() -> str:
    packages = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return fill(
        f"One run on {platform.system()} with {os.cpu_count()} cores: Python "
        f"{platform.python_version()}, SQLite {sqlite3.sqlite_version}, {packages}.",
        112,
        break_on_hyphens=False,
    )


def write_page(ratios: list[Ratio]) -> None:
    shown = [each for each in ratios if each.headline]
    missed = [each for each in ratios if not (each.met or each.headline)]
    targets = sum(bool(each.at_least or each.at_most) for each in ratios)
    count = f"The benchmark has {targets} targets. These were missed, beside any above:"
    page = PAGE.read_text("utf-8")
    before, after = page[: page.index(START)], page[page.index(END) :]
    lines = [START, "", HEADING, *(each.row() for each in shown), "", count, ""]
    lines += [HEADING, *(each.row() for each in missed), "", setting(), "", after]
    PAGE.write_text(before + "\n".join(lines), "utf-8")
    (PAGE.parent / "images" / "performance.svg").write_text(draw(shown), "utf-8")


def main(names: list[str]) -> None:
    if set(names) - set(SECTIONS):
        sys.exit(f"The sections are {', '.join(SECTIONS)}.")
    logging.getLogger("scenebook.seed").setLevel(logging.ERROR)  # some texts are in a peer's syntax
    print(f"{setting()}\n\n{HEADING}")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for name in names or SECTIONS:
            # A full collection of what the peers and earlier sections have loaded takes 0.3 s,
            # which would be charged to whichever work happened to set it off.
            gc.collect()
            gc.freeze()
            began = monotonic()
            for ratio in SECTIONS[name](Path(folder)):
                print(ratio.row(), flush=True)
                ratios.append(ratio)
            print(f"({name} took {monotonic() - began:.0f} s)", file=sys.stderr)
    if not names:
        write_page(ratios)


if __name__ == "__main__":
    main(sys.argv[1:])
