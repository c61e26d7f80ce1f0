"""Mistakes in a tracker's files, or losses from the log, that would give a wrong click rate in silence."""

from collections.abc import Sequence

from fmserve.errors import InputError, quote
from fmserve.features.text.rounded_ids import rounded_id_error, rounded_ids
from fmserve.loop.join.events import SAMPLE_IDS, EventFile
from fmserve.loop.join.impressions import Findings
from fmserve.loop.join.matcher import Matcher
from fmserve.loop.join.options import JoinOptions
from fmserve.prediction_files import Deletion
from fmserve.store.learning import format_time
from fmserve.tables import Table

_FEWEST_POSITIONS = 20  # With fewer, chance may explain that none is 0.
# A float spoils all of a column's long ids. A single odd one is some caller's own, and must not stop the loop.
_MOST_ROUNDED_SHARE = 0.1


def refuse_ambiguous(findings: Findings, events: tuple[int, int], most_share: float) -> None:
    """`events` has the number of shown events, and then of clicks."""
    for is_shown, total in zip((True, False), events, strict=True):
        if findings.ambiguous[is_shown] > most_share * total:
            raise InputError(
                f"{findings.examples[f'ambiguous {is_shown}']}, or leave such outcomes out with `join --skip-ambiguous`"
            )


def check_positions(findings: Findings) -> list[str]:
    """If they are counted from 1, each click goes to the ad after the one that was shown. Returns notes."""
    if findings.positions["first"]:
        return []
    if example := findings.examples.get("past the end"):
        raise InputError(
            f"the outcomes' positions seem to be counted from 1: none is 0, and {example}. Count `candidate` from 0"
        )
    if (count := findings.positions["later"]) < _FEWEST_POSITIONS:
        return []
    return [f"Of {count:,} positions, none is 0. If they are counted from 1, each outcome was joined to the wrong ad."]


def refuse_late_clicks(findings: Findings, files: Sequence[EventFile]) -> None:
    """An outcome makes an impression, so a click whose impression is in an earlier file would make a second one."""
    for number, alone in findings.shown_nowhere_else.items():
        if paired := findings.shown_elsewhere[number]:
            raise InputError(
                f"{files[number].place} holds nothing but clicks, and {alone:,} of {alone + paired:,} have no "
                "impression in the other files. Each would count as an impression that is always clicked. Give the "
                "files as --shown and --clicks"
            )


def refuse_deleted(deletions: Sequence[Deletion], options: JoinOptions, closed_until: float | None) -> None:
    for deletion in deletions:
        if options.start is not None and deletion.until < options.start:
            continue
        is_still_open = closed_until is not None and deletion.until >= closed_until
        was_too_young = deletion.at - deletion.until < options.wait_seconds
        if is_still_open or (was_too_young and (options.start is not None or closed_until is None)):
            raise InputError(
                f"the prediction log's size limit deleted the requests up to {format_time(deletion.until)}, before "
                "they were closed. Raise FMSERVE_LOG_MAX_MB, lower --log-share or shorten --wait, and go on with "
                f"--from {format_time(deletion.until + 1)}"
            )


def refuse_shared_files(shown: Sequence[Table], clicks: Sequence[Table]) -> None:
    """As when both options name one folder, which would make every impression a click."""
    of_clicks = {table.files[0].resolve() for table in clicks}
    for table in shown:
        if table.files[0].resolve() in of_clicks:
            raise InputError(
                f"{table.path} is in both --shown and --clicks. Give each a folder or a pattern of its own"
            )


def compare_ids(of_event: str | None, of_request: str | None) -> list[str]:
    """A note for when many events match nothing, which shows a prefix or another kind of id at a glance."""
    if of_event is None or of_request is None:
        return []
    return [f"Many outcomes match no request. One has the id {quote(of_event)}, and the log has {quote(of_request)}."]


def refuse_rounded_ids(files: Sequence[EventFile], matcher: Matcher) -> None:
    logged_ids = matcher.logged_ids(SAMPLE_IDS)
    for file in files:
        known = logged_ids
        if rounded_ids(file.ids, known):
            # Ids that end in a counter look rounded in a quiet hour, so the judge must be the ids of the same hour.
            known = matcher.logged_ids_between(min(file.ids), max(file.ids)) or known
        for ids, rounded in ((file.ids, rounded_ids(file.ids, known)), (file.ads, rounded_ids(file.ads))):
            if len(rounded) > _MOST_ROUNDED_SHARE * len(set(ids)):
                raise rounded_id_error(file.place, rounded[0])
