"""What an output holds already, and whether a job may add to it."""

import logging
import secrets
from dataclasses import dataclass, field

from lookonce.archive.ledger import Ledger
from lookonce.archive.parts import Footer, part_name, part_numbers, read_footers
from lookonce.archive.places import Place
from lookonce.errors import UsageError
from lookonce.streams.job import Job
from lookonce.streams.output import START, KeptElsewhereError, OutputState, has_files, origins

log = logging.getLogger(__name__)


@dataclass
class Holdings:
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    parts: int = 0  # and so the next one's number
    ledger: Ledger = field(default_factory=Ledger)


def survey(place: Place, job: Job, state: OutputState) -> Holdings:
    numbers = part_numbers(place)
    found, events = Holdings(parts=numbers[-1] + 1 if numbers else 0), 0
    for at, footer in enumerate(read_footers(place, numbers)):
        if footer.job != job.name:
            raise UsageError(
                f"{place.address} holds job {footer.job}'s events; resume that with --job, or use another --output"
            )
        if at and footer.id != found.id:
            raise UsageError(f"{place.address} holds parts of two outputs; use another --output")
        found.id = footer.id
        if difference := _difference(footer, job, known=bool(state.output and state.output.id == found.id)):
            raise UsageError(
                f"{place.address} holds the events of an earlier job {job.name}, in which {difference}; "
                "empty it, or use another --output"
            )
        for run in footer.runs:
            found.ledger.note(run)
            events += run.stop - run.start
    if len(numbers) < found.parts and has_files(job):  # cameras' old parts may be removed
        missing = next(at for at, number in enumerate(numbers) if at != number)
        raise UsageError(f"{place.address} lacks {part_name(missing)}; put it back, or start a new job and output")
    if numbers and not state.output:
        log.warning(
            "%s has %d events of job %s already; they stay, and come only once", place.address, events, job.name
        )
    return found


def resume_point(found: Holdings, place: Place, job: Job, state: OutputState) -> bytes:
    """The id after which the stream may have events that the output lacks."""
    recorded = state.output
    if recorded and recorded.id == found.id and recorded.parts <= found.parts:
        return state.archived
    if recorded and state.moved and recorded.place != place.address:
        raise KeptElsewhereError(job, recorded)
    if state.moved:
        raise UsageError(f"{place.address} lacks parts that job {job.name} wrote; put them back, or start a new job")
    return START


def _difference(footer: Footer, job: Job, known: bool) -> str | None:
    """Redis can't tell a deleted job from one that it has lost, so what counts is whether the results are the same."""
    settings, files = origins(job, footer.files)
    if not known and (other := next((name for name in footer.files if name not in files), None)):
        return f"{other} was a source"
    comparisons = [
        ("", footer.settings, settings),
        *((f"{name}'s ", footer.files[name], files[name]) for name in files),
    ]
    for owner, before, now in comparisons:
        for key in before | now if before and now else ():  # Redis has neither for a moment after it is emptied
            if before.get(key) != now.get(key):
                return f"{owner}{key} was {before.get(key)}"
    return None
