"""The work that falls due as time passes, and that no caller waits for."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event, Thread
from typing import TYPE_CHECKING, NamedTuple

from scenebook.errors import ScenebookError

if TYPE_CHECKING:
    from scenebook.store.db.database import Database

logger = logging.getLogger("scenebook.maintenance")


class Job(NamedTuple):
    """One kind of maintenance.

    `run` does the work, yields a sentence for each thing done, and raises for a failure. It must be
    safe to run from many places at once, and do nothing if its tables are missing. `due` yields
    sentences on what `run` would do now. `watching` repeats the job every `seconds`.
    """

    run: Callable[["Database"], Iterable[str]]
    due: Callable[["Database"], Iterable[str]]
    seconds: float


@dataclass(frozen=True, slots=True)
class Maintenance:
    """The result of one round of maintenance.

    Attributes:
        done: A sentence for each thing that was done.
        failed: A sentence for each thing that failed, and that a later round tries again.
    """

    done: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()


def all_jobs() -> list[Job]:
    """Return every job, in running order.

    Their modules load here, since rendering needs none of them.
    """
    from scenebook.features import drafts, history
    from scenebook.features.calls import erasing
    from scenebook.features.evaluation import runs
    from scenebook.features.usage import jobs
    from scenebook.features.webhooks import webhooks

    return [
        Job(jobs.end_worse_rollouts, jobs.rollouts_due, 15),
        Job(jobs.drop_old_outcomes, jobs.outcomes_due, 3600),
        Job(erasing.drop_old_calls, erasing.old_calls_due, 60),
        Job(drafts.close_shipped_requests, drafts.shipped_requests_due, 15),
        Job(runs.drop_old_runs, runs.old_runs_due, 3600),
        Job(history.store_marks, lambda _: (), 60),
        Job(webhooks.deliver_all, webhooks.deliveries_due, 1),
    ]


def work_due(database: "Database") -> list[str]:
    """Return a sentence for each thing that maintenance would do now."""
    return [line for job in all_jobs() for line in job.due(database)]


def run_jobs(database: "Database", jobs: Iterable[Job]) -> Maintenance:
    """Run each job once and return the results. One job's failure does not stop the next."""
    done: list[str] = []
    failed: list[str] = []
    for job in jobs:
        try:
            done.extend(job.run(database))
        except ScenebookError as error:
            failed += str(error).splitlines()
    return Maintenance(tuple(done), tuple(dict.fromkeys(failed)))


@contextmanager
def watching(database: "Database") -> Iterator[None]:
    """Repeat the jobs during the block. Each has a thread, so a slow one delays no other."""
    stop = Event()
    threads = [
        Thread(target=_repeat, args=(database, job, stop), daemon=True) for job in all_jobs()
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join(timeout=1)  # what is cut short is taken up by a later run


def _repeat(database: "Database", job: Job, stop: Event) -> None:
    """Run a job at its interval until `stop` is set. A failure that lasts is logged once."""
    reported: tuple[str, ...] = ()
    while not stop.is_set():
        try:
            result = run_jobs(database, [job])
        except Exception:  # an error in one run must not end the job for good
            logger.exception("A maintenance job failed.")
            result = Maintenance()
        for line in result.done:
            logger.info("%s", line)
        for line in result.failed:
            if line not in reported:
                logger.warning("%s", line)
        reported = result.failed
        stop.wait(job.seconds)
