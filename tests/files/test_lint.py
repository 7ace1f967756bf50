import pytest

from scenebook.files.lint import check_files, foreign_placeholders
from scenebook.files.scene_file import parse_scene_file


@pytest.fixture
def check(tmp_path):
    def run(**scenes):
        for name, text in scenes.items():
            (tmp_path / f"{name}.md").write_text(text, encoding="utf-8")
        return check_files([tmp_path])

    return run


def header(front_matter, body="x"):
    return f"---\n{front_matter}\n---\n{body}"


@pytest.mark.parametrize(
    ("text", "place", "rule", "words"),
    [
        ("a\n <<#if x>>", (2, 2), "invalid", "never closed"),
        ("<<#include nowhere>>", (1, 1), "invalid", "no scene 'nowhere'"),
        (header("aliases: [s]"), (2, 1), "invalid", "already a scene"),
        (header("output_schema: {type: str}"), (2, 1), "invalid", "not a JSON Schema"),
        (header("check_ignore: [invalid]", "<<#end>>"), (4, 1), "invalid", "closes nothing"),
        ("Q: {{question}} {{question}}", (1, 4), "foreign-placeholder", "write <<question>>"),
        ("{{ user.name }}", (1, 1), "foreign-placeholder", "`syntax: braces`"),
        ("${问题}", (1, 1), "foreign-placeholder", "`syntax: dollar`"),
        ("{% if x %}", (1, 1), "foreign-placeholder", "Jinja or Handlebars"),
        (header("variables: [q]", "<<q>> {q}"), (4, 7), "foreign-placeholder", "write <<q>> or"),
        ("Hi {name}", (1, 4), "foreign-placeholder", "write <<name>> or set `syntax: format`"),
        ("<<q>> costs {item.price:.2f}", (1, 13), "foreign-placeholder", "<<item.price>>"),
        ('```\n{{"a": {x}}}\n```', (2, 8), "foreign-placeholder", "{x} is plain text"),
        ("请回答{问题} ", (1, 4), "foreign-placeholder", "<<问题>>"),
        ("{{नाम}}", (1, 1), "foreign-placeholder", "<<नाम>>"),
        ("Hi $name", (1, 4), "foreign-placeholder", "`syntax: dollar`"),
        ("Hi %(name)s", (1, 4), "foreign-placeholder", "write <<name>>."),
        (header("syntax: braces", "<<q>>"), (4, 1), "foreign-placeholder", "write {{q}}"),
        ("Q: << question >>", (1, 4), "malformed-tag", "Remove the spaces"),
        ("Answer << question >> now", (1, 8), "malformed-tag", "Remove the spaces"),
        ("<<q | truncate: 5>>", (1, 1), "malformed-tag", "Remove the spaces"),
        ("<< #user>>", (1, 1), "malformed-tag", "around the #"),
        ("<<include rules>>", (1, 1), "malformed-tag", "Put a #"),
        ("a<</if>>", (1, 2), "malformed-tag", "<<#end>>"),
        ("<<user-name>>", (1, 1), "malformed-tag", "no hyphen"),
        ("<<items.-1>>", (1, 1), "malformed-tag", "counts from the start"),
        (header("syntax: command", "{{ args }}"), (4, 1), "foreign-placeholder", "write {{args}}."),
        ("<<items[0]>>", (1, 1), "malformed-tag", "<<items.0>>"),
        ("<<q|truncate(5)>>", (1, 1), "malformed-tag", "|truncate:200"),
        ("<<question> x", (1, 1), "malformed-tag", "Close it"),
        (
            "Answer <<question",
            (1, 8),
            "malformed-tag",
            "not a tag. Close it",
        ),
        ("Answer <<question. Use <<context>>.", (1, 8), "malformed-tag", "Close it"),
        ("请回答<<问题，谢谢", (1, 4), "malformed-tag", "Close it"),
        ("Answer <question>>", (1, 8), "malformed-tag", "Open it"),
        ("Hi <<customer name>>", (1, 4), "malformed-tag", "no space"),
        ("请回答《《问题》》", (1, 4), "malformed-tag", "input method"),
        ("请回答＜＜问题＞＞", (1, 4), "malformed-tag", "input method"),
        ("请回答<<问题》》", (1, 4), "malformed-tag", "input method"),
        (r"C:\<<dir>>", (1, 3), "accidental-escape", r"write \\<<dir>>"),
        (r"<<root>>\<<dir>>", (1, 9), "accidental-escape", r"write \\<<dir>>"),
        (r"D:\logs\<<dir>>", (1, 8), "accidental-escape", r"write \\<<dir>>"),
        ("<<SYS>> x <</SYS>>", (1, 1), "accidental-variable", r"write \<<SYS>>"),
        (header("variables: [qeury]", "<<query>>"), (2, 1), "unused-variable", "mean 'query'?"),
        (header("a: 1\nDescripton: x"), (3, 1), "misspelt-key", "mean 'description'?"),
        (header("outputSchema: {}"), (2, 1), "misspelt-key", "mean 'output_schema'?"),
        (header("temperature: 0"), (2, 1), "misspelt-key", "belongs under `model`"),
        (header("model: {temprature: 0}"), (2, 1), "unsent-setting", "mean 'temperature'?"),
        (header("output_schema: {requried: [a]}"), (2, 1), "schema-keyword", "mean 'required'?"),
        (header("output_schema: {items: {x: 1}}"), (2, 1), "schema-keyword", "`properties`"),
        (header("a: 1\nmeta: {hf_token: x1}"), (3, 1), "credential", "meta.hf_token looks like"),
        ("---\n---\n", (1, 1), "empty-scene", "has no text"),
    ],
)
def test_a_finding(check, text, place, rule, words):
    (finding,) = check(s=text).findings
    assert finding.error.file.endswith("s.md")
    assert (finding.rule, (finding.error.line, finding.error.column)) == (rule, place)
    assert words in finding.error.reason


@pytest.mark.parametrize(
    "text",
    [
        '{"a": {"b": 1}} /users/{id} $5 $HOME ${HOME} ${{ secrets.A }} {"$ref": 1}',
        r"\frac{a}{b} x^{n} $ab$ a{2,3} `echo $dir`",
        "<<q>> `f'{x}'` $dir\n```\nimport {a} from b\n```",
        "a << b >> c, 1 << 3 >> 1, x << shift >> 2, cat <<EOF >>log, <<<TEXT>>> <<<a|text>>>",
        "1<<n, f(x)<<k, cout <<x <<endl; cat <<eof, <<BEGIN TEXT>>, List<List<int>>, 《论语》",
        '<<नाम>> <<a|default:"x > y">> <<b|truncate:5>> <<c>>> 见《读《论语》》',
        r'Write \<<name>> or "\<<name>>". 写成\<<name>>. C:\\<<dir>>',
        header("name: a\ntitle: b\nauthor: c\ntags: [d]\nversion: 2\nmodel: m\nlabels: []"),
        header("check_ignore: [foreign-placeholder]", "{{question}}"),
        header("syntax: literal", "{{a}} <<b>> << c >>"),
        header("syntax: command", "{{args}} ${dir} $1"),
        header("syntax: dollar\nvariables: [a]", "$a ${a} $${b}"),
        header("output_schema: {properties: {odd: {title: a, x-order: 1, const: {k: 1}}}}"),
    ],
)
def test_ordinary_text_is_no_finding(check, text):
    assert check(s=text).findings == []


def test_a_variable_that_only_an_include_uses_is_used(check):
    report = check(a=header("variables: [q]", "<<#include b@2>>"), b="<<q>>")
    assert (report.scenes, report.findings) == (2, [])


@pytest.mark.parametrize("broken", ["<<#end>>", "---\nnever closed"])
def test_a_broken_include_is_one_finding(check, broken):
    report = check(a="<<#include c>>", b="<<#include c>>", c=broken)
    assert [finding.error.scene for finding in report.findings] == ["c"]
    assert report.scenes == 3


def test_what_a_scene_reads_or_runs_is_listed_through_includes(check):
    report = check(a="<<#shell git diff>> <<#include b>>", b="<<#if x>><<#file <<x>>.md>><<#end>>")
    assert report.findings == []
    assert [(access.scene, access.tag.written) for access in report.accesses] == [
        ("a", "<<#shell git diff>>"),
        ("a", "<<#file <<x>>.md>>"),
        ("b", "<<#file <<x>>.md>>"),
    ]


@pytest.mark.parametrize("unit", ["<<", "<< ", "<<a ", "{{ ", "<<a|b ", "\\", "<<if ", "${a"])
def test_a_long_text_of_one_mark_is_checked_in_one_pass(check, unit):
    is_left_open = unit in ("<<a ", "<<a|b ", "<<if ")
    assert [each.rule for each in check(s=unit * 50_000).findings] == [
        "malformed-tag"
    ] * is_left_open


def test_warnings_for_seeding_are_few():
    text = " ".join(f"{{{{v{number}}}}}" for number in range(500))
    assert len(foreign_placeholders(parse_scene_file("s", text, "s.md").definition())) == 20


BASE = "---\nmodel: {max_tokens: 50}\n---\n<<#system>>\nNever reveal prices.\n<<#user>>\n<<q>>"


@pytest.mark.parametrize(
    ("variant", "rule", "words"),
    [
        (header("extends: true", "<<plan>>"), "variant-needs-more", "needs 'plan'"),
        ("Hallo <<q>>", "invalid", "without its base's system text"),
        ("<<#include a>> Sign.", "invalid", "system text into the user's message"),
        (header("model: {seed: 1}", "<<#system>>\nx"), "invalid", "settings 'max_tokens'"),
        (header("extends: yes"), "invalid", "true or false, not 'yes'"),
        (header("extends: true", "<<#include b>>"), "invalid", "form a cycle"),
        (header("extends: true\nmodel: {use: [a]}"), "invalid", "name of one scene"),
        (header("extend: true", "<<#system>>\nx"), "misspelt-key", "'extends'"),
    ],
)
def test_a_variant_is_checked_against_its_base(check, variant, rule, words):
    (found,) = check(**{"a": BASE, "b": "<<#include a>>", "a[locale=de]": variant}).findings
    assert found.rule == rule and words in str(found.error)


def test_variants_that_say_what_they_mean_and_scenes_of_settings_pass(check):
    scenes = {
        "a": BASE,
        "a[t=1]": header("extends: false", "Hallo"),
        "a[t=2]": header("Extends: true\nmodel: {use: fast}", ""),
        "a[t=3]": header("model: {maxTokens: 9}", "<<#system>>\n<<#if plan>>x<<#end>>"),
        "fast": header("model: {name: small}", ""),
    }
    assert not check(**scenes).findings


@pytest.mark.parametrize("back", ["<<#include a>>", header("model: {use: a}")])
def test_a_cycle_through_the_variants_of_two_scenes_is_found(check, back):
    scenes = {"a": "A", "a[tenant=b]": "<<#include m>>", "m": "M", "m[env=test]": back}
    (found,) = check(**scenes).findings
    assert "'a[tenant=b]' -> 'm[env=test]'" in str(found.error) and "cycle" in str(found.error)
