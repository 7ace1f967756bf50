"""Run property tests on fresh random input: python scripts/fuzz.py [MINUTES [PARSER...]]

The test suite runs the same tests briefly, and always with the same input.
"""

import sys
import time

from environment import prepare, run

PARSERS = {
    "templates": "tests/template/test_properties.py",
    "scene-files": "tests/files/test_scene_file.py",
    "replies": "tests/prompts/test_replies.py",
    "shell": "tests/context/test_policy.py",
    "importers": "tests/formats/test_pieces.py",
    "cases": "tests/llm/test_cases.py",
    "langfuse": "tests/server/test_langfuse.py",
}

if __name__ == "__main__":
    minutes = float(sys.argv[1]) if sys.argv[1:] else 10
    pytest = prepare("--editable", ".[dev]") / "pytest"
    for name in sys.argv[2:] or PARSERS:
        deadline = time.monotonic() + minutes * 60
        while time.monotonic() < deadline:
            options = ("-q", "-m", "hypothesis", "--hypothesis-show-statistics")
            run(pytest, *options, PARSERS[name], HYPOTHESIS_PROFILE="random")
