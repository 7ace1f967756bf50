"""Install scenebook into .venv, seed ./scenebook.db, list the scenes and render one."""

import json
import shlex
import tempfile
from pathlib import Path

from environment import ROOT, prepare, run

TOOLS = [
    {
        "name": "get_weather",
        "description": "查询一个城市的天气",
        "schema": {"type": "object", "properties": {"city": {"type": "string"}}},
    }
]


def show(program: Path, *arguments: str) -> None:
    print(f"\n$ scenebook {shlex.join(arguments)}", flush=True)
    # Never the database in SCENEBOOK_URL, which may be a real one.
    run(program, *arguments, SCENEBOOK_URL="sqlite:///scenebook.db")


if __name__ == "__main__":
    scenebook = prepare("--editable", ".") / "scenebook"
    show(scenebook, "seed", "pack:conversation")
    show(scenebook, "list")
    with tempfile.TemporaryDirectory() as folder:
        values = Path(folder, "values.json")
        values.write_text(json.dumps({"question": "北京今天天气？", "tools": TOOLS}))
        show(scenebook, "render", "agent_router", "--vars", str(values))
    print(f"\nNext: {scenebook.relative_to(ROOT)} --help")
