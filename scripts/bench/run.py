"""Measure scenebook beside its peers: python scripts/bench/run.py [SECTION...]

The peers are installed into .venv-bench. A full run rewrites the table in docs/performance.md, and
its chart.
"""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from environment import ROOT, prepare, run  # noqa: E402

PEERS = ("langfuse", "mlflow-skinny", "langchain-core", "jinja2", "minijinja")

if __name__ == "__main__":
    programs = prepare("--editable", ".[postgres,server]", "httpx", *PEERS, folder=".venv-bench")
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "LANGFUSE_TRACING_ENABLED": "false"}
    run(programs / "python", HERE / "compare.py", *sys.argv[1:], PYTHONPATH=str(ROOT), **quiet)
