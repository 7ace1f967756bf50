"""Variants that 0.2 stored are served as 0.2 serves them."""

import json
from itertools import product

from scenebook import Registry
from tests.released.build import ReleasedBuild
from tests.support import write_files

FILES = {
    "a.md": "---\naliases: [old]\nmodel: {name: big, max_tokens: 50}\noutput_schema: {type: object}"
    "\nvariables: {q: {default: '?'}}\n---\n<<#system>>\nNever reveal prices.\n<<#user>>\n"
    "<<q>> <<#include tone>>",
    "a[locale=de].md": "---\nmodel: {temperature: 0.2}\n---\nFrage <<q>> <<#include tone>>",
    "a[tenant=acme].md": "<<#include old>> Sign as Acme.",
    "a[tenant=b].md": "---\nsyntax: braces\nextends: a\n---\n<<#system>>\n{{q}}",
    "tone.md": "Be kind.",
    "tone[locale=de].md": "Sei nett.",
    "tone[tenant=acme].md": "<<#include tone>> Always.",
}
REFS = ["a", "old", "a@1", "a@latest", "a[locale=de]", "a[locale=de]@prod", "tone"]
WHERES = [
    None,
    {"locale": "de-AT"},
    {"tenant": "b"},
    {"tenant": "acme", "locale": "de"},
    {"locale": ["fr", "de"], "tenant": "acme"},
]
STORE = """
    import sys
    from scenebook import Registry, init_database

    init_database(sys.argv[1], sys.argv[2])
    with Registry(sys.argv[1]).edit() as repo:
        repo.set_label("a[locale=de]@1", "prod")
        repo.set_label("a@1", "prod")
        repo.publish("a", model={"name": "bigger"})
        repo.publish("tone[locale=de]", user_prompt_template="Sei lieb.", activate=False)
        repo.set_rollout("tone[locale=de]@2", 50)
"""
SERVE = """
    import json, sys
    from scenebook import Registry

    prompts = Registry(sys.argv[1])
    found = [prompts.get(r, where=w, rollout_key=k).render() for r, w, k in json.loads(sys.argv[2])]
    print(json.dumps([[r.messages, r.model, r.output_schema, [*r.parts], r.digest] for r in found]))
"""


def test_they_render_the_same_bytes_and_digests(empty_url, tmp_path):
    released = ReleasedBuild("0.2", tmp_path / "released")
    released.python(STORE, empty_url, write_files(tmp_path / "prompts", FILES))
    calls = list(product(REFS, WHERES, [None, 1, 2, 3]))
    then = json.loads(released.python(SERVE, empty_url, json.dumps(calls)))
    with Registry(empty_url) as prompts:
        now = [prompts.render(ref, where=where, rollout_key=key) for ref, where, key in calls]
    assert [[r.messages, r.model, r.output_schema, [*r.parts], r.digest] for r in now] == then
    assert {"tone[locale=de]@1", "tone[locale=de]@2"} <= {ref for r in now for ref in r.parts}
