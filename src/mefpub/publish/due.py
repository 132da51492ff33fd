"""The spool's MEFs that are due for a target."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from mefpub.config.settings import Config
from mefpub.ledger.finished import FinishedNames, names_file
from mefpub.publish.session import Session
from mefpub.publish.summary import PassSummary
from mefpub.spool.folder import Finished, SpoolFile, due_at, future_finding, list_spool


def unfinished_due_files(
    session: Session, config: Config, seen: Mapping[str, SpoolFile]
) -> Iterator[SpoolFile]:
    """`due_files` for a pass. In a large spool, a finished file is looked at once after each reconcile."""
    ledger, file = session.ledger, names_file(session.state.ledger(session.target))
    names = FinishedNames(ledger, file, config.require_spool())
    yield from due_files(
        config, session.summary, names.others(), finished=ledger.finished, on_finished=names.add, seen=seen
    )
    names.save()


def due_files(
    config: Config,
    summary: PassSummary,
    only: Iterable[str] | None = None,
    *,
    finished: Finished | None = None,
    on_finished: Callable[[list[str]], None] | None = None,
    seen: Mapping[str, SpoolFile] | None = None,
) -> Iterator[SpoolFile]:
    """The spool's MEFs that are old enough, and that the summary's target is meant to have."""
    target, delay = summary.target, config.spool.delay
    now = target.clock.time()
    start = target.settings.start_gtc or 0
    for file in list_spool(
        config.require_spool(),
        only=only,
        finished=finished,
        on_finished=on_finished,
        seen=seen,
        unusable=lambda name, cause: summary.find("unreadable-file", name, cause),
    ):
        if file.mef.gtcs.max_gtc < start:
            continue
        if not delay or due_at(file, delay, now) <= now:
            yield file
        elif finding := future_finding(file, delay, now, target.name):
            summary.add_findings([finding])
