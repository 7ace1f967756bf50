"""How an import of Python code grows with the prompts in one function."""

from collections.abc import Iterator
from pathlib import Path

from measure import Ratio, once

from scenebook.formats.importer import read_prompts

_STEP = '    prompt = f"You are reviewer {n}. Please review this text: {{text}}"\n    ask(prompt)\n'


def importing(folder: Path) -> Iterator[Ratio]:
    def seconds(count: int) -> float:
        path = folder / f"review_{count}.py"
        path.write_text("def review(text):\n" + "".join(_STEP.format(n=n) for n in range(count)))
        assert len(read_prompts([str(path)]).files) == count
        return min(once(lambda: read_prompts([str(path)])) for _ in range(3))

    yield Ratio(
        "Import one function with 800 prompts",
        "four times that of 200",
        seconds(800),
        4 * seconds(200),
        at_most=1.3,
    )
