"""Install the development tools into .venv, and run every check. Arguments go to pytest.

With --quick, it leaves out the site and runs only the core's tests, on SQLite.
"""

import os
import sys

from environment import prepare, run

QUICK_TESTS = (
    *(f"tests/{part}" for part in ("template", "files", "store", "runtime", "features", "cli")),
    "-k=not postgres and not state_machine and not test_promise and not is_fair and not pyright"
    " and not usage and not webhooks",
)

if __name__ == "__main__":
    programs = prepare("--editable", ".[dev]")
    path = f"{programs}{os.pathsep}{os.environ['PATH']}"
    quick = "--quick" in sys.argv
    tests = [*(QUICK_TESTS if quick else ()), *(each for each in sys.argv[1:] if each != "--quick")]
    for tool, *arguments in (
        ["ruff", "check"],
        ["ruff", "format", "--check"],
        ["mypy"],
        ["lint-imports"],
        *([] if quick else [["python", "-m", "zensical", "build", "--strict", "--clean"]]),
        ["pytest", "--numprocesses=auto", "--maxprocesses=8", "--dist=worksteal", *tests],
    ):
        print(f"\n$ {tool} {' '.join(arguments)}", flush=True)
        run(programs / tool, *arguments, PATH=path)
