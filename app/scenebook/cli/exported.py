"""Prints what became of each file, for `export` and `import --to`."""

from typing import TYPE_CHECKING

from scenebook.cli import output

if TYPE_CHECKING:
    from scenebook.files.export import Exported


def exported_data(results: "list[Exported]") -> list[dict[str, str | None]]:
    """Return the result for each scene, as `--json` prints it."""
    return [
        {"scene": each.scene, "result": each.result, "path": str(each.path) if each.path else None}
        for each in results
    ]


def print_exported(results: "list[Exported]") -> None:
    """Print a table of each scene's result and file."""
    rows = [(each.scene, each.result, str(each.path or "")) for each in results]
    output.print_table(("SCENE", "RESULT", "FILE"), rows)


def summarize_exported(results: "list[Exported]", *, dry_run: bool) -> None:
    """Warn of each skipped scene, and say how many files had each result."""
    for each in results:
        if each.result == "skipped":
            output.warn(f"Skipped {each.scene!r}. {each.reason}")
    summary = output.counts_of(each.result for each in results)
    output.say(f"Files: {summary}." + (" Nothing was written." if dry_run else ""))
