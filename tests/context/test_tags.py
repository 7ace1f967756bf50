"""How injections are written, in both syntaxes."""

import tomllib

import pytest

from scenebook import InjectionError, TemplateError, Workspace
from tests.context.scenes import git, scene, write


@pytest.mark.parametrize(
    ("syntax", "text", "args", "expected"),
    [
        ("angle", "<<#file docs/<<args>>.md>>!", "a", "A!"),
        ("angle", '<<#file "docs/a.md">>', None, "A"),
        ("angle", "<<#shell echo '>>' \"<<args>>\" >>", "a  b", ">> a  b"),
        ("angle", '<<#shell "echo \\"a >> b\\"">>', None, "a >> b"),
        ("angle", "<<#shell echo <<args|compact>>>>", {"a": [1]}, '{"a":[1]}'),
        ("angle", "\\<<#shell echo a>> !{echo a} @{a}", None, "<<#shell echo a>> !{echo a} @{a}"),
        ("angle", "<<#if args>><<#shell refused>><<#end>>-", None, "-"),
        ("command", "@{ docs/{{args}}.md } {{args}}", "a", "A a"),
        ("command", "!{echo '{\"a\": {}}'}", None, '{"a": {}}'),
        ("command", "{{args}}: !{echo {{args}}}", "'a'", "'a': 'a'"),
        ("command", "Review !{echo it}", "with care", "Review it\n\nwith care"),
        ("command", "Review", "", "Review"),
        ("command", "!{} @{ } {{other}} <<#file a>>", None, "!{} @{ } {{other}} <<#file a>>"),
        ("command", "See @{missing}", None, "See @{missing}"),
    ],
)
def test_tags(root, syntax, text, args, expected):
    write(root, {"docs/a.md": "A"})
    assert scene(text, Workspace(root, allow=["echo"]), syntax).render(args=args).user == expected


@pytest.mark.parametrize(
    ("syntax", "text", "message"),
    [
        ("command", "a\n b !{echo {a}", "line 2, column 4: !{ is never closed"),
        ("command", "@{a", "line 1, column 1: @{ is never closed"),
        ("angle", "a <<#shell echo 'a>>", "line 1, column 3: .*a ' inside it is left open"),
        ("angle", "<<#file a\n>>", "is not closed"),
        ("angle", "<<#file >>", "needs a path"),
        ("angle", "<<#inject>>", "Name the kind"),
    ],
)
def test_a_malformed_tag_is_an_error_with_its_place(syntax, text, message):
    with pytest.raises(TemplateError, match=message):
        scene(text, None, syntax)


@pytest.mark.parametrize("text", ["<<#file a>>", "<<#shell echo a>>"])
def test_without_a_workspace_the_error_says_how_to_allow_it(text):
    with pytest.raises(InjectionError, match=r"off by default.*workspace=Workspace"):
        scene(text, None).render()


def test_published_gemini_commands_render_or_are_refused_with_the_cause(root, corpus):
    write(root, {"a.txt": "one\n"})
    git(root, "init")
    git(root, "add", ".")
    git(root, "commit", "-m", "First commit")
    workspace = Workspace(root, allow=["git status", "git diff", "git log", "echo"])
    rendered, refused = {}, {}
    for path in (corpus / "gemini-toml").rglob("*.toml"):
        prompt = scene(tomllib.loads(path.read_text("utf-8"))["prompt"], workspace, "command")
        try:
            rendered[path.stem] = prompt.render(args="two words").user
        except InjectionError as error:
            refused[path.stem] = str(error)
    assert all("two words" in text and "!{" not in text for text in rendered.values())
    assert all("is refused. It needs approval: " in message for message in refused.values())
    assert "gemini-review" in rendered
    assert "'grep -r two words .' matches no allow rule" in refused["grep-code"]
    assert "$GITHUB_ENV reads a variable" in refused["gemini-scheduled-triage"]
