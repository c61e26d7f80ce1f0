"""One model learns a run's rows, and is gated on the latest of them."""

from collections.abc import Sequence
from typing import NamedTuple

from fmserve.click_logs.outcomes import Outcomes
from fmserve.evaluation.metrics import Probabilities, log_loss, logistic, logit, shift_to_rate
from fmserve.files import Progress
from fmserve.loop.retrain.scored_log import JOINED_NAME, ScoredLog
from fmserve.loop.retrain.stretches import Measured, last_few
from fmserve.loop.retrain.windows import is_within
from fmserve.models.model import Model
from fmserve.registry.gate import worse_loss
from fmserve.store.learning import ClickCounts, Stretch
from fmserve.tables import Table
from fmserve.training.options import TrainOptions
from fmserve.training.prepared_log import prepare_log


class Lesson(NamedTuple):
    """What both sides of a trial learn."""

    new: ScoredLog
    sound: Sequence[Measured]  # The stretches that `new` lies in.
    level_from: int  # The first row of `new` that counts for the level of the scores.
    earlier: ScoredLog | None  # Rows that are learnt again, if that pays.
    label: str

    @property
    def stretch(self) -> Stretch:
        return Stretch(self.sound[0].stretch.start, self.sound[-1].stretch.end)


class Retrained(NamedTuple):
    model: Model
    objection: str | None
    last_sound: ClickCounts
    # Of the new model and of its parent, on rows that neither had learnt. None if there were too few such rows.
    log_losses: tuple[float, float] | None
    relearnt: bool
    changes: dict[str, str]
    notes: list[str]


def learn(parent: Model, lesson: Lesson, progress: Progress, *, in_trial: bool) -> Retrained:
    """Neither side of a trial gains a field, because a field that only one has may be what the trial is testing."""
    # The joined log has every non-click, and its stretches have been judged already.
    options = TrainOptions(label=lesson.label, negative_rate=1, accept_shift=True, adds_fields=not in_trial)
    logs = [log for log in (lesson.earlier, lesson.new) if log]
    prepared = prepare_log([log.path for log in logs], options, parent, check_table=_rename)
    trained = prepared.train(progress, sum(len(log.times) for log in logs[:-1]) + lesson.level_from)

    held, objection, losses = trained.held_out, None, None
    if held.is_fair and held.previous_p is not None:
        p, parent_p = (_levelled(scores, held.outcomes) for scores in (held.p, held.previous_p))
        losses = log_loss(p, held.outcomes), log_loss(parent_p, held.outcomes)
        if fault := worse_loss(p, parent_p, held.outcomes, f"{parent.version}'s"):
            objection = f"on {len(p):,} held-out impressions, {fault}"

    scored = ScoredLog.read(lesson.new.path, trained.model, lesson.label)
    is_last = is_within(scored.times, [measured.stretch for measured in last_few(lesson.sound)])
    last_sound = ClickCounts(float(scored.predicted[is_last].sum()), float(scored.observed[is_last].sum()))
    return Retrained(trained.model, objection, last_sound, losses, trained.relearnt, prepared.changes, prepared.notes)


def _rename(table: Table) -> None:
    table.path = JOINED_NAME


def _levelled(p: Probabilities, outcomes: Outcomes) -> Probabilities:
    """The gate leaves the level of the scores out, since the daily swing would decide that.

    The level is safe without it: it comes from the latest rows, once those have been found sound.
    """
    margins = logit(p)
    return logistic(margins + shift_to_rate(margins, outcomes.weighted_impressions, outcomes.click_rate()))
