"""What the tests of usage share."""

from scenebook.features.usage.rollouts import rollout_report
from scenebook.runtime.registry import database_of
from tests.support import sql


def counted(url):
    """(renders, errors) by `scene@version`, as the view gives them."""
    query = "SELECT scene, version, sum(renders), sum(errors) FROM prompt_usage GROUP BY 1, 2"
    return {f"{row[0]}@{row[1]}": (row[2], row[3]) for row in sql(url, query)}


def roll_out(registry, ref="greet@2", percent=50, **options):
    with registry.edit() as repo:
        repo.set_rollout(ref, percent, **options)


def send(registry, keys, scene="greet", candidate="greet@2", rates=(0.9, 0.3)):
    """One thumb for each key, up at the rate of the arm that it got. Gives the candidate's keys."""
    view, taken, seen = registry.snapshot(), [], [0, 0]
    for key in keys:
        rendered = view.get(scene, rollout_key=key).render(name="Ada")
        arm = candidate in rendered.parts
        taken += [key] * arm
        registry.record(rendered, thumbs=seen[arm] % 10 < rates[arm] * 10)
        seen[arm] += 1
    assert registry.flush()
    return taken


def report_of(registry, scene="greet"):
    return rollout_report(database_of(registry, "A test"), scene)
