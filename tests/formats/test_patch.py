"""The uses of prompts in Python code, and the patch that replaces them."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from scenebook import Registry
from tests.support import write_files

REGISTRY = "from scenebook import Registry\nprompts = Registry.from_files('scenes')\n"
PATCH = ("--patch", "move.diff", "--registry", "shop.registry:prompts")


class Project:
    """A package `shop` in the current folder, which is imported, patched and run."""

    def __init__(self, cli, folder):
        self.cli, self.folder = cli, folder

    def run_import(self, files, *options):
        write_files(self.folder / "shop", {"__init__.py": "", "registry.py": REGISTRY, **files})
        self.outcome = self.cli("import", "shop", "--to", "scenes", *options)
        return self.outcome

    def move(self, files, *options):
        assert self.run_import(files, "--json", *PATCH, *options).code == 0, self.outcome.err
        self.calls = self.outcome.json["calls"]
        self.scenes = [each["scene"] for each in self.outcome.json["scenes"]]
        self.left = [each["left"] for each in self.calls if each["left"]]
        return self

    def apply(self):
        subprocess.run(["git", "init", "-q"], check=True)
        subprocess.run(["git", "apply", "move.diff"], check=True)

    def output(self):
        code = "import json, shop.main; print(json.dumps(shop.main.run()))"
        done = subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def same_after_patch(self):
        before = self.output()
        self.apply()
        assert self.output() == before
        return before


@pytest.fixture
def project(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(cli, tmp_path)


TEXTS = '''
import string
import jinja2
from jinja2 import Environment
from string import Template

RULES = """Reply with care, as in {"a": 1}, and keep <<x>>.\\n"""
LIMIT = 3
SHORT_PROMPT = f"Answer with care in {LIMIT} words."
PROMPTS = {"rag": "Answer with care from {context}: {question!r}"}
PROMPTS["pair"] = "Compare {} with care to {}."
EXAMPLES = ["Answer yes with care, always.", "Say no with care."]
SHARED_PROMPT = RULES + "Write with care."
PART_PROMPT = "Cite {source} with care."
CITING_PROMPT = f"{PART_PROMPT}\\nThen answer {{question}}."
PRICE_PROMPT = Template("The price with care is $price")
TAX_PROMPT = "The tax with care is $tax"
LIST_PROMPT = "List with care:\\n{% for row in rows %}\\n  - {{ row }}\\n  {% endfor %}\\nEnd"
ENV = Environment(trim_blocks=True)
ENV.lstrip_blocks = True
STEP_PROMPT = "Work with care for {shop}."
STEP_PROMPT += " Never tell {secret}."

class Agent:
    SYSTEM_PROMPT = "You are {name}, with care."

    def system(self):
        return self.SYSTEM_PROMPT.format(name="Ann")

def short():
    return SHORT_PROMPT
'''
MAIN = '''
"""The application."""
from __future__ import annotations
import enum, string
from textwrap import dedent

import shop.prompts
from . import prompts as texts
from .prompts import ENV, PROMPTS, RULES as R, Agent

class Tone(str, enum.Enum):
    KIND = "kind"

def tone_prompt(tone: Tone | None):
    return "Speak with care, and be " + tone + " or " + Tone.KIND

def rag(question, custom=None):
    template = custom or PROMPTS["rag"]
    return template.format(context=[None], question=question)

def review_prompt(rows, extra=None):
    prompt = (f"{R}Review these {len(rows)} rows "
              "with care.")
    if rows:
        prompt += f" The first is {rows[0]!r}."  # which an empty list lacks
        if extra:
            prompt += f" Mind {extra:>5}, {extra.upper():>6}."
    else:
        prompt += " There are none."
    return prompt

def sections_prompt(topic, notes):
    parts = [f"# Study {topic} with care"]
    if notes is not None:
        parts.append(f"Notes: {notes['text']}")
    parts += ["Be brief.", topic]
    return "\\n\\n".join(parts)

def run():
    prompts = []
    values = {"context": "é\\r\\n", "question": "{x}"}
    alias = texts.PROMPTS["rag"]
    local_prompt = "Greet {who} with care"
    prompts += [R, shop.prompts.SHARED_PROMPT, texts.short(), "é" + R.upper()]
    prompts += [alias.format(**values), PROMPTS.get("pair").format(1, (None))]
    prompts += [PROMPTS["rag"].format(
        # A comment (which stays).
        context=R, question=2,
    )]
    prompts += [rag("q"), rag("q", "Mine: {question}"), local_prompt.format(who="you")]
    prompts += [texts.PRICE_PROMPT.substitute(price=[1]), "|".join(texts.EXAMPLES)]
    prompts += [string.Template(texts.TAX_PROMPT).safe_substitute(tax=None)]
    prompts += [ENV.from_string(texts.LIST_PROMPT).render(rows=[1, 2])]
    prompts += [tone_prompt(Tone.KIND), {"role": "system", "content": dedent(R).strip()}]
    prompts += [texts.CITING_PROMPT.format(source=None, question="q")]
    prompts += [Agent().system(), Agent.SYSTEM_PROMPT.format(name=1.5)]
    prompts += [texts.STEP_PROMPT.format(shop="s", secret="t")]
    prompts += [review_prompt([]), review_prompt(["a"]), review_prompt([1], "x")]
    prompts += [sections_prompt("t", None), sections_prompt("t", {"text": "n"})]
    prompts += [{"role": "user", "content": dedent(f"""
        Read {values['context']} with care.""")}]
    return prompts
'''


@pytest.mark.parametrize("options", [[], ["--syntax", "angle"]], ids=["as-written", "angle"])
def test_an_application_gives_the_same_bytes_after_its_patch(project, options):
    project.move({"prompts.py": TEXTS, "main.py": MAIN, "AGENTS.md": "Notes"}, *options)
    assert [each for each in project.calls if each["left"]] == []
    assert Path("shop/main.py").read_text() == MAIN
    before = project.same_after_patch()
    assert "# A comment (which stays)." in Path("shop/main.py").read_text()

    # Every text now comes from its scene, so an edit reaches each use.
    for path in Path("scenes").rglob("*.md"):
        path.write_bytes(path.read_bytes().replace(b"with care", b"with haste"))
    edited = (
        json.dumps(before).replace("with care", "with haste").replace("WITH CARE", "WITH HASTE")
    )
    assert project.output() == json.loads(edited)
    assert "<<#include prompts/rules>>" in Path("scenes/main/review_prompt.md").read_text()


def test_the_report_lists_each_use_with_its_arguments(project):
    files = {
        "texts.py": 'PROMPTS = {"rag": "Answer from {context} alone."}',
        "main.py": "from shop.texts import PROMPTS\ndef ask(docs):\n"
        '  PROMPTS["rag"].format(context=docs[0])',
    }
    assert project.run_import(files).out.splitlines()[:2] == [
        "shop/main.py:3: PROMPTS['rag'].format(...)",
        '    prompts.render("texts/prompts/rag", context=docs[0]).text',
    ]
    assert list(Registry.from_files("scenes").get("texts/prompts/rag").variables) == ["context"]


PLAIN = 'A_PROMPT = "You are a kind helper."\n'
FILLED = 'A_PROMPT = "You are a {kind} helper."\n'


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (PLAIN + "agent = Agent(A_PROMPT)", "runs at import"),
        (PLAIN + "def f(text=A_PROMPT): pass", "runs at import"),
        (PLAIN + "def f(): return A_PROMPT\ndef g(): return f()\nKEPT = g()", "runs at import"),
        (PLAIN + "@functools.cache\ndef f(): return A_PROMPT", "cached"),
        (PLAIN + "def f(x): return x is A_PROMPT", "compared"),
        (PLAIN + "def f(): print(f'{A_PROMPT}')", "f-string"),
        (PLAIN + "def f(): return A_PROMPT\ndef g():\n global A_PROMPT\n A_PROMPT = 1", "another"),
        (PLAIN + "def f(A_PROMPT): return A_PROMPT", "No use"),
        (FILLED + "def f(): return fill(A_PROMPT)", "--literal a/a_prompt"),
        (FILLED + "def f(): return A_PROMPT.format(other=1)", "no value for 'kind'"),
        (FILLED + "def f(d): return A_PROMPT.format_map(d)", "mapping"),
        (FILLED + "def f(x):\n t = x or A_PROMPT\n t.format(kind=1)\n t.format()", "Another call"),
        (FILLED + "def f(x):\n t = A_PROMPT\n if x: t = x\n t.format(kind=1)", "another text"),
        ('A_PROMPT = "Greet the {user.name}"\ndef f(u): A_PROMPT.format(user=u)', "property"),
        ('A_PROMPT = f"The date is {today()}"\ndef f(): return A_PROMPT', "worked out at import"),
        ('PROMPTS = {"a": "You are a helper."}\ndef f(k): return PROMPTS[k]', "computes the key"),
        (
            'PROMPTS = {"a": "You are a helper."}\ndef f(d):\n PROMPTS.update(d)\n g(PROMPTS["a"])',
            "another text",
        ),
        (
            f"class A:\n {PLAIN} def f(self): return self.A_PROMPT\nclass B(A): A_PROMPT = None",
            "subclass",
        ),
        (f"class A:\n {PLAIN}def f(a): return a.A_PROMPT", "does not tell"),
        (f"class A(Enum):\n {PLAIN}def f(): return A.A_PROMPT", "enum"),
        ('A_PROMPT = "Greet the {{ x }}"\ndef f(e): e.from_string(A_PROMPT).render(x=1)', "sight"),
        (
            'p = PromptTemplate.from_template("Say {x}")\ndef f(llm): return p | llm',
            "template object",
        ),
    ],
)
def test_a_use_that_is_not_sure_is_left_with_its_reason(project, source, reason):
    project.move({"a.py": source})
    assert all(each["left"] for each in project.calls)
    assert any(reason in each for each in project.left), project.left
    assert not Path("move.diff").exists()


GUIDE = '"You are a guide of the first kind."'
OTHER = '"You are a guide of another kind."'
READER = f"class A(Generic[T]):\n A_PROMPT = {GUIDE}\n def get(self): return self.A_PROMPT\n"
JINJA = "import jinja2\nenv = jinja2.Environment()\n"
PROGRAMS = {
    "mixin": READER
    + f"class M: A_PROMPT = {OTHER}\nclass B(M, A): pass\ndef f(): return B().get()",
    "generic base": READER + f"class B(A[int]): A_PROMPT = {OTHER}\ndef f(): return B().get()",
    "property": READER + "class B(A):\n @property\n def A_PROMPT(self): return 'x'\n"
    "def f(): return B().get()",
    "setattr": READER + "class B(A):\n def __init__(self, k): setattr(self, k, 'x')\n"
    "def f(): return B('A_PROMPT').get()",
    "__dict__": READER + " def __init__(self, **given): self.__dict__.update(given)\n"
    "def f(): return A(A_PROMPT='x').get()",
    "type(self)": READER + "def f():\n type(A()).A_PROMPT = 'x'\n return A.A_PROMPT",
    "set by a mixin": READER + "class M:\n def set(self): self.A_PROMPT = 'x'\n"
    "class B(A, M): pass\ndef f(b=B()): return [b.set(), b.get()]",
    "static method": READER + " @staticmethod\n def of(cls): return cls.A_PROMPT\n"
    "class B: A_PROMPT = 'x'\ndef f(): return A.of(B)",
    "bound by match": f"A_PROMPT = {GUIDE}\n"
    "def f():\n match {}:\n  case {**A_PROMPT}: return A_PROMPT",
    "globals after steps": f"A_PROMPT = {GUIDE}\nA_PROMPT += {OTHER}\n"
    "globals()['A_PROMPT'] = 'x'\ndef f(): return A_PROMPT",
    "missing key": JINJA + "A_PROMPT = \"Go to {{ v['town'] }}.\"\n"
    "def f(): return env.from_string(A_PROMPT).render(v={})",
    "loop over zip": JINJA + "A_PROMPT = 'Go to {% for k in v %}{{ k }}{% endfor %}'\n"
    "def f(): return env.from_string(A_PROMPT).render(v=zip('ab'))",
    "globals": f"A_PROMPT = {GUIDE}\nglobals().update(A_PROMPT='x')\ndef f(): return A_PROMPT",
    "table changed by a function": f"PROMPTS = {{'a': {GUIDE}}}\ndef change(t): t['a'] = 'x'\n"
    "def f():\n change(PROMPTS)\n return PROMPTS['a']",
    "table with two names": f"PROMPTS = {{'a': {GUIDE}}}\n"
    "def f():\n t = PROMPTS\n t['a'] = 'x'\n return PROMPTS['a']",
    "computed key": f"K = 'a'\nPROMPTS = {{'a': {GUIDE}, K: 'x'}}\ndef f(): return PROMPTS['a']",
    "later star": f"A_PROMPT = {OTHER}\nfrom .first import *\ndef f(): return A_PROMPT",
    "two stars": "from .first import *\nfrom .second import *\ndef f(): return A_PROMPT",
    "constant by condition": "if T: from .first import A_PROMPT\n"
    "else: from .second import A_PROMPT\ndef f(): return A_PROMPT",
    "module by condition": "if T: from . import first as texts\n"
    "else: from . import second as texts\ndef f(): return texts.A_PROMPT",
    "own dedent": "def dedent(text): return text.upper()\n"
    f"B_PROMPT = dedent({GUIDE})\ndef f(): return B_PROMPT",
    "order of positions": "A_PROMPT = 'Go to {1} from {0}.'\n"
    "def f(ids=iter('ab')): return A_PROMPT.format(next(ids), next(ids))",
    "value that changes another": "def f(xs=[1, 2]):\n"
    " return f'You are a guide to all of the towns {xs} but {xs.pop()}.'",
    "own __format__": "class V:\n def __format__(self, spec): return 'x'\n"
    f"A_PROMPT = {GUIDE}\ndef f(v=V()): return f'{{A_PROMPT}} Look at {{v}}.'",
    "enum with no annotation": "import enum\nclass R(str, enum.Enum): A = 'a'\n"
    f"def b_prompt(role): return {GUIDE} + role\ndef f(): return b_prompt(R.A)",
    "own filter": JINJA + "env.filters['upper'] = str.title\nA_PROMPT = 'Go to {{ v|upper }}.'\n"
    "def f(): return env.from_string(A_PROMPT).render(v='ab')",
    "loop over a dict": JINJA + "A_PROMPT = 'Go to {% for k in v %}{{ k }},{% endfor %}'\n"
    "def f(): return [env.from_string(A_PROMPT).render(v=v) for v in ({'b': 1, 'a': 2}, 'cd')]",
    "names that clash": f"PROMPTS = {{'A': 'Be a guide.', 'a': {GUIDE}, 'a_2': {OTHER}}}\n"
    "def f(): return [PROMPTS['A'], PROMPTS['a'], PROMPTS['a_2']]",
    "names of options": "A_PROMPT = 'Go to {where} by {rollout_key} and {ref}.'\n"
    "def f(): return A_PROMPT.format(where=1, rollout_key=2, ref=3)",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_patched_program_sends_what_it_sent_before(project, name):
    main = (
        f"from typing import Generic, TypeVar\nT = TypeVar('T')\n{PROGRAMS[name]}\n"
        f"def a_prompt(): return {GUIDE}\ndef run(): return [f(), a_prompt()]\n"
    )
    texts = {"first.py": f"A_PROMPT = {GUIDE}", "second.py": f"A_PROMPT = {OTHER}"}
    project.move({"main.py": main, **texts}, "--skip-errors").same_after_patch()


def test_no_patch_is_written_while_the_database_serves_another_text(project, cli, url):
    use = "\ndef f(): return A_PROMPT\n"
    files = {"a.py": f"A_PROMPT = {GUIDE}{use}", "b.py": f"A_PROMPT = {OTHER}{use}"}
    write_files(project.folder, files)
    assert cli("import", "a.py", "--db", url).code == 0
    for _ in range(2):
        outcome = cli("import", "b.py", "--db", url, *PATCH)
        assert outcome.code == 1
        assert "No patch was written" in outcome.err
        assert not Path("move.diff").exists()


def test_a_text_built_in_a_loop_is_left_whole(project):
    source = PLAIN + (
        'def f(rows):\n prompt = "You are a reader of rows."\n'
        ' for row in rows: prompt += f"Read the row {row}."\n return prompt + A_PROMPT'
    )
    project.move({"a.py": source})
    assert project.scenes == ["a/a_prompt"]
    assert ["built in steps" in each for each in project.left] == [True]


def test_a_use_among_the_values_of_another_waits_for_a_second_import(project):
    source = (
        PLAIN
        + 'def run(x=1):\n prompt = "Now answer this: " + (A_PROMPT if x else "")\n return [prompt]'
    )
    assert ["import again" in each for each in project.move({"main.py": source}).left] == [True]
    project.same_after_patch()
    assert project.move({}).left == []
    project.same_after_patch()


def test_siblings_are_taken_together(project):
    source = """
STEPS = ["You are a planner of long trips for busy people.", "Then book it."]
def ask(x):
    if x:
        text = "You are a judge of short stories for young people."
    else:
        text = "Just be fair."
    send(text)
"""
    assert len(project.move({"a.py": source}).scenes) == 4


def test_what_is_no_prompt_is_not_found_and_few_are_passed_over(project):
    source = (
        PLAIN
        + """
PROMPT_QUERY = "SELECT id, text, version FROM prompts WHERE name = {name}"
FIND = "MATCH (n:`{label}`) WHERE n.entity_id IS NOT NULL RETURN n.name AS name ORDER BY name"
ADVICE = {401: "Please check your API key and your credentials, and then try it again."}
SYSTEM_PROMPT = "{text}"
def f(task):
    send(prompt=f"Task: {task}")
    return {"message": "All of the users, agents, apps and runs have been deleted."}
"""
    )
    source += "".join(f'def g{n}(): return "Write the page number {n}."\n' for n in range(99))
    project.move({"a.py": source, "b.py": PLAIN}, "--skip", "b/*")
    assert project.scenes == ["a/a_prompt"]
    assert "may be prompts" in project.outcome.err and len(project.outcome.err) < 600


@pytest.mark.parametrize("option", ["autoescape=True", "trim_blocks=flag", "**options"])
def test_a_jinja_option_that_a_scene_cannot_obey_is_refused(project, option):
    source = f'import jinja2\nA_PROMPT = jinja2.Template("Greet the {{{{ x }}}}", {option})'
    outcome = project.run_import({"a.py": source})
    assert outcome.code == 1
    assert f"The Jinja option {option} has no equivalent" in outcome.err


SAVED = """import os

def run():
\tx = "é"; prompt = f"Décris \\u2603 {x} {x + chr(9731) + os.sep + os.sep} en détail."
\treturn [prompt]"""
MOVED = """import os
from shop.registry import prompts

def run():
\tx = "é"; prompt = prompts.render(
\t\t"main/run/prompt",
\t\tx=x,
\t\tx_chr_os=x + chr(9731) + os.sep + os.sep,
\t).text
\treturn [prompt]"""


@pytest.mark.parametrize(
    ("head", "newline", "encoding"),
    [
        ("", "\r\n", "utf-8"),
        ("", "\r", "utf-8"),
        ("\ufeff", "\n", "utf-8"),
        ("#!/bin/python\n# coding: latin-1\n", "\r\n", "latin-1"),
        ("# coding: gbk\n# \x0c 你好\n", "\n", "gbk"),
    ],
)
def test_a_patch_changes_no_other_byte(project, head, newline, encoding):
    def saved(text):
        return (head + text).replace("\n", newline).encode(encoding)

    project.move({"main.py": saved(SAVED)}).same_after_patch()
    assert Path("shop/main.py").read_bytes() == saved(MOVED)


def test_any_layout_takes_its_patch(project):
    chance = random.Random(1)
    heads = ["", "\ufeff", '"""Doc."""\n', "import os; x = 1\n", "import os; ", "# note\n\n"]
    uses = ['return"You are a kind helper of the shop, number {n}."', "return A_PROMPT, A_PROMPT"]
    files = {}
    for n in range(40):
        lines = [chance.choice(heads) + PLAIN]
        for at in range(chance.randint(1, 5)):
            lines += [
                "\n" * chance.randint(0, 9),
                f"def f{at}(): {uses[at % 2 - 1]}\n".replace("{n}", "1"),
            ]
        text = "".join(lines).rstrip(chance.choice(["", "\n"]))
        files[f"a folder/é {n}.py"] = text.replace("\n", chance.choice(["\n", "\r\n"]))
    assert project.move(files).left == []
    project.apply()
    for name in files:
        patched = Path("shop", name).read_bytes()
        compile(patched, name, "exec")
        assert patched.count(b"A_PROMPT") == patched.count(b"import prompts") == 1


def test_a_module_that_the_registry_imports_is_left(project):
    files = {"registry.py": "from . import a\n" + REGISTRY, "a.py": PLAIN + "def f(): g(A_PROMPT)"}
    assert "a module of its own" in project.move(files).left[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--patch", "move.diff"], "--registry"),
        (["--patch", "move.diff", "--registry", "shop/registry.py"], "MODULE:NAME"),
        (["--patch", "shop/a.py", "--registry", "a:b"], "is no patch"),
        (["--patch", "no/move.diff", "--registry", "a:b"], "a folder that exists"),
        ([*PATCH, "--dry-run"], "would replace 1 of 1"),
    ],
)
def test_nothing_is_written_for_bad_options_or_a_dry_run(project, options, message):
    source = PLAIN + "def f(): g(A_PROMPT)"
    assert message in project.run_import({"a.py": source}, *options).err
    assert [each.name for each in Path().iterdir()] == ["shop"]
    assert Path("shop/a.py").read_text() == source


def test_no_patch_is_written_while_a_scene_file_differs(project):
    write_files(Path("scenes"), {"a/a_prompt.md": "Another text"})
    assert project.run_import({"a.py": PLAIN + "def f(): g(A_PROMPT)"}, *PATCH).code == 1
    assert not Path("move.diff").exists()


def test_a_folder_of_code_and_other_texts_names_the_python_format(project):
    files = {f"{name}.md": "Hi" for name in "abc"}
    assert "--from python" in project.run_import({"a.py": PLAIN, **files}).err


@pytest.mark.parametrize(
    "step",
    [
        '    prompt = f"You are reviewer {n}. Review this text: {{a}}"\n    call(prompt)\n',
        '    prompt = "You are reviewer {n}. Review {{a}}"\n    call(prompt.format(a=a))\n',
        '    prompt += f"You are reviewer {n}. Review this text: {{a}}"\n    call(prompt)\n',
    ],
    ids=["f-strings", "templates", "additions"],
)
def test_one_function_with_many_prompts_takes_linear_steps(project, step):
    def steps(count):
        source = PLAIN + "def f(a):\n" + "".join(step.format(n=n) for n in range(count))
        calls = []
        sys.setprofile(lambda *_: calls.append(None))
        try:
            assert project.run_import({"a.py": source}, "--dry-run", *PATCH).code == 0
        finally:
            sys.setprofile(None)
        return len(calls)

    steps(1)
    few, some, many = steps(20), steps(40), steps(160)
    assert many - some < 6.3 * (some - few)
