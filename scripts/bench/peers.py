"""Sets up each peer with the same prompt. Every server here is on loopback."""

import json
import logging
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import Any
from zipfile import ZipFile

from work import ALIAS, MESSAGES, SCENE


class _LangfuseApi(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        prompt = {"type": "chat", "name": ALIAS, "version": 1, "config": {}, "tags": []}
        prompt |= {
            "labels": ["production"],
            "prompt": [{"type": "chatmessage", **m} for m in MESSAGES],
        }
        body = json.dumps(prompt).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


def langfuse_options() -> dict[str, Any]:
    """Starts a server that answers at once, which is kinder than any real one."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _LangfuseApi)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    return {"public_key": "pk", "secret_key": "sk", "base_url": address, "tracing_enabled": False}


def mlflow_on(path: Path) -> Any:
    """MLflow's prompt functions on a new SQLite file, which already holds the prompt."""
    import mlflow

    logging.disable(logging.INFO)
    mlflow.set_tracking_uri(f"sqlite:///{path}")
    mlflow.set_registry_uri(f"sqlite:///{path}")
    mlflow.genai.register_prompt(SCENE, MESSAGES)
    mlflow.genai.set_prompt_alias(SCENE, "production", 1)
    return mlflow.genai


def mlflow_publish(prompts: Any, name: str, template: Any) -> None:
    """Store a version and make it the one served, as scenebook's publish does."""
    prompts.set_prompt_alias(name, "production", prompts.register_prompt(name, template).version)


def released(release: str, folder: Path) -> Path:
    """Unpack an earlier release of scenebook, and return the folder to put on PYTHONPATH."""
    kept = Path(__file__).resolve().parents[2] / "tests" / "released" / release
    with ZipFile(next(kept.glob("*.whl"))) as wheel:
        wheel.extractall(folder / release)
    return folder / release


def beside_release(
    release: str, folder: Path, program: str, *arguments: str, turns: int
) -> tuple[float, float]:
    """Run a program that prints seconds, on this code and on a release. Return both medians."""
    old = str(released(release, folder))

    def run(**environment: str) -> float:
        command = [sys.executable, "-c", program, *arguments]
        return float(subprocess.check_output(command, env=os.environ | environment))

    ours, theirs = zip(*((run(), run(PYTHONPATH=old)) for _ in range(turns)), strict=True)
    return median(ours), median(theirs)
