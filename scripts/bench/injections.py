"""What injections cost, as ratios within one run: python scripts/bench/injections.py"""

import asyncio
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from timeit import timeit

from scenebook import Registry, Workspace

SCENES = {
    "plain": "Answer <<question>> briefly.",
    "four": "<<#shell sleep 0.5>>" * 4,
    "echo": "<<#shell echo <<word>>>>",
    "file": "<<#file notes.txt>>",
}


def compare(
    title: str, ours: Callable[[], object], base: Callable[[], object], calls: int, rounds: int
) -> None:
    """The best round of each, taken in turns so that both meet the same load."""
    times = [[timeit(each, number=calls) / calls for each in (ours, base)] for _ in range(rounds)]
    first, second = map(min, zip(*times, strict=True))
    print(f"{first / second:5.2f}x  {title} ({first * 1e3:.4g} ms against {second * 1e3:.4g} ms)")


def bash(script: str) -> None:
    subprocess.run(["bash", "-c", script], check=True, capture_output=True)


def main(root: Path) -> None:
    for name, text in SCENES.items():
        (root / f"{name}.md").write_text(text, "utf-8")
    (root / "notes.txt").write_text("Une ligne de notes, déjà lue.\n" * 30_000, "utf-8")
    bare = Registry.from_files(root)
    prompts = Registry.from_files(root, workspace=Workspace(root, allow=["sleep", "echo"]))

    compare(
        "a scene with no injections, with a Workspace against without",
        lambda: prompts.render("plain", question="why"),
        lambda: bare.render("plain", question="why"),
        calls=5000,
        rounds=100,
    )
    for method, render in {
        "render": lambda: prompts.render("four"),
        "arender": lambda: asyncio.run(prompts.arender("four")),
    }.items():
        title = f"four half-second commands in {method}, against one in Bash"
        compare(title, render, lambda: bash("sleep 0.5"), calls=1, rounds=3)
    compare(
        "checking and running echo, against running it in Bash",
        lambda: prompts.render("echo", word="hello"),
        lambda: bash("echo hello"),
        calls=20,
        rounds=10,
    )
    compare(
        "a cached 1 MB file, against reading it",
        lambda: prompts.render("file"),
        lambda: (root / "notes.txt").read_text("utf-8"),
        calls=20,
        rounds=10,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
