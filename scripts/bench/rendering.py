"""Templates as teams write them, beside a hand-written function and MiniJinja."""

import json
from collections.abc import Callable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import minijinja
import work
from measure import Ratio, per_call
from translation import Translation

import scenebook
from scenebook import Registry, init_database
from scenebook.prompts.prompt import linked_of

Messages = list[dict[str, str]]

SYSTEM = "You are a support agent. Keep the answer short, and cite what you used."
HISTORY = [
    {"role": ("user", "assistant")[turn % 2], "content": f"Message {turn} of this conversation."}
    for turn in range(10)
]
PAGE = "Orders can be returned within thirty days, in their original packing. " * 4
QUESTION = "Can I still return my order?"


def untrusted(text: str) -> str:
    tag = f"untrusted_content_{sha256(text.encode()).hexdigest()[:24]}"
    return f"<{tag}>\n{text}\n</{tag}>"


def with_filter(page: str, question: str) -> Messages:
    text = f"{untrusted(page)}\nQuestion: {question}"
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def with_compact(order: dict[str, Any], question: str) -> Messages:
    text = f"{compact(order)}\nQuestion: {question}"
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]


def with_fields(user: dict[str, Any], question: str) -> Messages:
    plan = f" ({user['plan']} plan)" if user["plan"] else ""
    text = f"{user['name']}{plan} asks: {question}"
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]


def with_loop(tools: list[dict[str, Any]], question: str) -> Messages:
    lines = "".join([f"- {tool['name']}: {tool['description']}\n" for tool in tools])
    text = f"Tools:\n{lines}Question: {question}"
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]


def with_history(history: Messages, question: str) -> Messages:
    copies = [dict(message) for message in history]
    return [{"role": "system", "content": SYSTEM}, *copies, {"role": "user", "content": question}]


class Shape(NamedTuple):
    """The user's text in each language. MiniJinja has no messages, so Python adds a history."""

    title: str
    ours: str
    jinja: str
    by_hand: Callable[..., Messages]
    values: dict[str, Any]


SHAPES = [
    Shape(
        "a filter",
        "<<page|untrusted>>\nQuestion: <<question>>",
        "{{ page|untrusted }}\nQuestion: {{ question }}",
        with_filter,
        {"page": PAGE},
    ),
    Shape(
        "an object as compact JSON",
        "<<order|compact>>\nQuestion: <<question>>",
        "{{ order|tojson }}\nQuestion: {{ question }}",
        with_compact,
        {"order": {"id": 1042, "items": ["kettle", "mug"], "paid": True, "status": "sent"}},
    ),
    Shape(
        "fields and a condition",
        "<<user.name>><<#if user.plan>> (<<user.plan>> plan)<<#end>> asks: <<question>>",
        "{{ user.name }}{% if user.plan %} ({{ user.plan }} plan){% endif %} asks: {{ question }}",
        with_fields,
        {"user": {"name": "Ada", "plan": "team"}},
    ),
    Shape(
        "a loop over ten tools",
        "Tools:\n<<#for t in tools>>\n- <<t.name>>: <<t.description>>\n<<#end>>\n"
        "Question: <<question>>",
        "Tools:\n{% for t in tools %}- {{ t.name }}: {{ t.description }}\n{% endfor %}"
        "Question: {{ question }}",
        with_loop,
        {"tools": work.TOOLS},
    ),
    Shape(
        "ten messages of history",
        "<<#messages history>>\n<<#user>>\n<<question>>",
        "{{ question }}",
        with_history,
        {"history": HISTORY},
    ),
]


def shapes(folder: Path) -> Iterator[Ratio]:
    (files := folder / "shapes").mkdir()
    for number, shape in enumerate(SHAPES):
        (files / f"s{number}.md").write_text(f"<<#system>>\n{SYSTEM}\n<<#user>>\n{shape.ours}\n")
    init_database(url := f"sqlite:///{folder}/shapes.db", files)
    with Registry(url) as registry:
        for number, shape in enumerate(SHAPES):
            values = {**shape.values, "question": QUESTION}
            texts = {"system": SYSTEM, "user": shape.jinja}
            yield from _compare(shape.title, registry, f"s{number}", values, shape.by_hand, texts)


def packs(folder: Path) -> Iterator[Ratio]:
    """Each variable gets a text, but for an image. The others' code is written from the scene."""
    for pack in sorted((Path(scenebook.__file__).parent / "packs").iterdir()):
        if not any(pack.rglob("*.md")):
            continue
        init_database(url := f"sqlite:///{folder}/{pack.name}.db", f"pack:{pack.name}")
        with Registry(url) as registry:
            for scene in (each.scene for each in registry.snapshot().scenes()):
                written = Translation(linked_of(registry.get(scene)).template)
                values = {name: PAGE for name in written.names if name not in written.images}
                by_hand = written.function(untrusted=untrusted)
                title = f"{pack.name}: {scene}"
                yield from _compare(title, registry, scene, values, by_hand, written.jinja)


def _compare(
    title: str,
    registry: Registry,
    scene: str,
    values: dict[str, Any],
    by_hand: Callable[..., Messages],
    jinja: dict[str, str],
) -> Iterator[Ratio]:
    environment = minijinja.Environment(
        templates=jinja, filters={"untrusted": untrusted}, keep_trailing_newline=True
    )
    given = ", ".join(f"{name}={name}" for name in values)
    theirs = [
        f"{{'role': {role!r}, 'content': jinja({role!r}, {given if '{{' in text else ''})}}"
        for role, text in jinja.items()
    ]
    if "history" in values and isinstance(values["history"], list):
        theirs.insert(1, "*[dict(message) for message in history]")
    expressions = {
        "ours": f"registry.render({scene!r}, {given}).messages",
        "by hand": f"by_hand({given})",
        "MiniJinja": f"[{', '.join(theirs)}]",
    }
    names = {
        **values,
        "registry": registry,
        "by_hand": by_hand,
        "jinja": environment.render_template,
    }
    for name, code in expressions.items():
        given, wanted = repr(eval(code, names)), repr(by_hand(**values))
        if name == "MiniJinja" and "tojson" in jinja.get("user", ""):  # it adds spaces
            given, wanted = given.replace(" ", ""), wanted.replace(" ", "")
        assert given == wanted, f"{name} gives other messages for {title}"
    times = per_call(expressions, names)
    yield Ratio(title, "a hand-written function", times["ours"], times["by hand"], at_most=3)
    yield Ratio(title, "MiniJinja", times["ours"], times["MiniJinja"], at_least=1)
