"""From a new process to its first rendered messages."""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from time import time

import work
from measure import Ratio
from peers import langfuse_options, mlflow_on

from scenebook import init_database

VALUES = {"question": work.QUESTION, "context": work.CONTEXT, "tools": work.TOOLS_TEXT}
# The clock stops before the interpreter's shutdown. VmHWM, unlike ru_maxrss, starts afresh at exec.
REPORT = """
import time; now = time.time()
import json, re
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
print(json.dumps([now, peak, [each["content"] for each in messages]]))
"""


def start(code: str) -> tuple[float, float]:
    began = time()
    printed = subprocess.check_output(
        [sys.executable, "-c", f"values = {VALUES!r}\n{code}{REPORT}"], stderr=subprocess.DEVNULL
    )
    ended, peak, texts = json.loads(printed)
    assert texts == [each["content"] for each in work.EXPECTED]
    return ended - began, peak


def startup(folder: Path) -> Iterator[Ratio]:
    init_database(url := f"sqlite:///{folder}/start.db", "pack:conversation")
    mlflow_on(store := folder / "mlflow-start.db")
    render = f"render({work.ALIAS!r}, **values).messages"
    programs = {
        "database": f"from scenebook import Registry\nmessages = Registry({url!r}).{render}",
        "files": "from scenebook import Registry\n"
        f"messages = Registry.from_files('pack:conversation').{render}",
        "Langfuse": f"from langfuse import Langfuse\nclient = Langfuse(**{langfuse_options()!r})\n"
        f"messages = client.get_prompt({work.ALIAS!r}, type='chat').compile(**values)",
        "MLflow": f"import mlflow\nmlflow.set_tracking_uri('sqlite:///{store}')\n"
        f"messages = mlflow.genai.load_prompt('prompts:/{work.SCENE}@production').format(**values)",
    }
    runs = [{name: start(code) for name, code in programs.items()} for _ in range(6)][1:]
    seconds, peak = (
        {name: median(run[name][n] for run in runs) for name in programs} for n in (0, 1)
    )
    title = "new process to first render"
    yield Ratio(
        title, "Langfuse", seconds["database"], seconds["Langfuse"], at_least=4, headline=True
    )
    yield Ratio(title, "MLflow", seconds["database"], seconds["MLflow"], at_least=6)
    yield Ratio(
        f"{title}, from files", "Langfuse", seconds["files"], seconds["Langfuse"], at_least=4
    )
    for peer in ("Langfuse", "MLflow"):
        yield Ratio("its peak memory", peer, peak["database"], peak[peer], at_least=1, unit="B")
