"""Removes each check of the guard in turn, and shows that some test then fails. Not run in CI.

Run it with the Python of .venv. It exits 1 if the tests let a removal pass.
"""

import ast
import os
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

import pytest
import sqlalchemy.orm  # noqa: F401  (loaded once, ahead of the forks)

ROOT = Path(__file__).resolve().parent.parent
TESTS = (
    *(f"store/test_{name}.py" for name in ("guard", "variant_guard", "repository", "releases")),
    *("store/test_model_guard.py", "store/test_inheritance_guard.py", "server/test_api.py"),
    *("store/test_seeding.py", "store/test_new_text.py", "template/test_declaration_keys.py"),
    "features/test_candidates.py",
)
# In each file, the statements that are checks, by how they begin.
CHECKS = {
    "store/changes/guard.py": (
        "raise ",
        "raise_problems",
        "refusals.append",
        "yield ",
        "linker.link",
        "check_s",
        "definition.check",
    ),
    "store/changes/planned.py": ("raise ", "consent.check"),
    "store/changes/assessment.py": ("self.broken.append", "earlier.append", "back."),
    "store/changes/dependents.py": ("found |=",),
    "store/changes/served.py": ("versions +=", "self.cycles["),
    "template/requirements.py": ("self._use(", "self._add(", "self.found.requirements.add"),
    "prompts/requirements.py": ("yield ",),
}


def removals() -> Iterator[tuple[Path, ast.stmt, str]]:
    for name, starts in CHECKS.items():
        path = ROOT / "app" / "scenebook" / name
        lines = path.read_text("utf-8").splitlines()
        for node in ast.walk(ast.parse("\n".join(lines))):
            if isinstance(node, ast.stmt) and lines[node.lineno - 1].strip().startswith(starts):
                kept = [*lines[: node.lineno - 1], " " * node.col_offset + "pass"]
                yield path, node, "\n".join([*kept, *lines[node.end_lineno :]])


def tests_fail(path: Path | None, source: str) -> bool:
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == pytest.ExitCode.TESTS_FAILED
    usual = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        is_changed = loader.path == str(path)
        return compile(source, loader.path, "exec") if is_changed else usual(loader, name)

    SourceFileLoader.get_code = get_code
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    files = [str(ROOT / "tests" / name) for name in TESTS]
    os._exit(
        pytest.main(["-x", "--tb=no", "--assert=plain", "-k", "sqlite and not is_fair", *files])
    )


if __name__ == "__main__":
    if tests_fail(None, ""):
        sys.exit("The tests fail with nothing removed.")
    missed = 0
    for path, node, source in removals():
        if sys.argv[1:] and f"{path.name}:{node.lineno}" not in sys.argv:
            continue
        missed += not (caught := tests_fail(path, source))
        verdict = "caught" if caught else "MISSED"
        print(f"{verdict} {path.name}:{node.lineno} {ast.unparse(node)[:70]}", flush=True)
    sys.exit(bool(missed))
