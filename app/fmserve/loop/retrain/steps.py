"""One run of `retrain`. All that it changes in the store is conditional, so that runs may overlap or be killed."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from fmserve.errors import InputError, ModelError, StoreError
from fmserve.files import Stage, unwatched_stage
from fmserve.loop.retrain import windows
from fmserve.loop.retrain.lessons import LessonFinder
from fmserve.loop.retrain.options import RetrainOptions
from fmserve.loop.retrain.report import RetrainReport
from fmserve.loop.retrain.stretches import last_few, total
from fmserve.loop.retrain.warm_step import Lesson, Retrained, learn
from fmserve.models.model import Model
from fmserve.registry.publishing import ModelGuard, load_release, store_model
from fmserve.store import DamagedError, LiveChangedError, Release, ReleaseFacts, State, Store
from fmserve.store.learning import LastRun, format_time, with_stretches
from fmserve.store.policy import continue_trial
from fmserve.training.warm_start.previous_model import is_kept_whole
from fmserve.training.warm_start.training_record import read_record


def retrain(store: Store, options: RetrainOptions, stage: Stage = unwatched_stage) -> RetrainReport:
    """The report lists what needs a person. Anything that stops the run before it can judge the rows is raised."""
    state = store.snapshot_for_change().state(store.series)
    live = _require_live(store, state)
    report = RetrainReport(live.version, live.version)
    if not state.held:
        try:
            with tempfile.TemporaryDirectory(prefix="fmserve-retrain-") as scratch:
                _Run(store, state, report, stage).run(options, Path(scratch))
        except LiveChangedError:
            report.retrained = None
            report.notes.append("The live version changed while this run worked, so it published nothing.")
        state = store.snapshot_for_change().state(store.series)
        live = _require_live(store, state)
    if state.held:
        report.problems.append(
            f"A rollback holds {store.title}, so nothing is learnt. To go on, run: "
            + store.command(f"activate {live.version}")
        )
    report.version, report.learnt_until = live.version, live.learnt_until
    return report


def _require_live(store: Store, state: State) -> Release:
    if state.live:
        return state.live
    if state.withdrawn:
        remedy = store.command(f"activate {state.history[0]}")
        raise StoreError(f"the model {store.series.name} is retired. To bring it back, run: {remedy}")
    raise StoreError(
        f"{store.title} has no live model to go on from. Make the first one with `fmserve join` and `fmserve train`, "
        f"and then run: {store.command('publish MODEL')}"
    )


class _Run:
    def __init__(self, store: Store, state: State, report: RetrainReport, stage: Stage) -> None:
        self._store, self._state, self._report, self._stage = store, state, report, stage
        self._live = _require_live(store, state)

    def run(self, options: RetrainOptions, scratch: Path) -> None:
        report, last_run = self._report, self._state.last_run
        live, window = load_release(Model, self._store, self._live), windows.next_window(self._state, options.start)
        finder = LessonFinder(options, self._store.series.name, live, scratch, report)
        lesson = finder.new_rows(window, last_run, self._stage)
        if lesson is None:
            self._record_without_learning()
            return
        # Only factors gain from seeing old rows again. A model without any may need those rows to show that they pay.
        may_fit_factors = (live.factors or read_record(live).factors) and not is_kept_whole(live)
        earlier = windows.earlier_window(lesson.stretch, len(lesson.new.times), last_run) if may_fit_factors else None
        if earlier:
            lesson = lesson._replace(earlier=finder.earlier_rows(earlier, window, lesson, self._stage))
        with self._stage("Training") as progress:
            report.retrained = retrained = learn(live, lesson, progress, in_trial=self._state.trial is not None)
        if not retrained.objection:
            self._retrain_challenger(lesson)
        self._publish(retrained, lesson, window, retrained.relearnt if earlier else None)

    def _record_without_learning(self) -> None:
        report = self._report
        if not report.problems:
            since = "" if self._live.learnt_until is None else f" since {format_time(self._live.learnt_until)}"
            report.notes.append(f"Too few impressions have closed{since} to learn from, so nothing was changed.")
            return

        def record(state: State) -> State:
            self._require_unchanged(state)
            if report.verdict and report.verdict.sound and not self._live.last_sound:
                state = state.with_release(replace(self._live, last_sound=total(last_few(report.verdict.sound))))
            return replace(state, last_run=self._this_run(state))

        self._store.record(record)

    def _retrain_challenger(self, lesson: Lesson) -> None:
        """It goes first: if the job is killed in between, the next run gives both sides these rows again."""
        trial, report = self._state.trial, self._report
        if trial is None or (release := self._state.get(trial.version)) is None:
            return
        try:
            with self._stage("Training the trial") as progress:
                retrained = learn(load_release(Model, self._store, release), lesson, progress, in_trial=True)
        except (InputError, ModelError, DamagedError) as error:
            report.problems.append(f"The challenger {trial.version} could not be retrained, and falls behind: {error}")
            return
        version = retrained.model.version

        def amend(before: State, after: State) -> State:
            self._require_unchanged(before)
            is_ours = before.trial is not None and (before.trial.salt, before.trial.version) == (
                trial.salt,
                trial.version,
            )
            report.challenger = version if is_ours and not retrained.objection else None
            return (
                continue_trial(before, after, version)
                if report.challenger
                else replace(after, challenger=before.challenger)
            )

        guard = ModelGuard(retrained.model, self._store, report.notes.append)
        store_model(retrained.model, self._store, guard, _facts(retrained, lesson), activate=False, amend=amend)
        if retrained.objection:
            report.problems.append(
                f"The challenger {trial.version} falls behind, since {version} failed the gate: {retrained.objection}"
            )
        elif report.challenger:
            report.notes.append(f"The trial goes on with the same units, and with {version} as its challenger.")

    def _publish(self, retrained: Retrained, lesson: Lesson, window: windows.Window, paid: bool | None) -> None:
        report, model = self._report, retrained.model
        assert report.verdict
        excluded = [measured.stretch for measured in report.verdict.excluded]

        def amend(before: State, after: State) -> State:
            self._require_unchanged(before)
            run, kept = self._this_run(before), before.excluded
            if after.is_live(model.version):
                run, kept = windows.after_learning(run, lesson.stretch, paid), window.excluded
            return replace(after, last_run=run, excluded=with_stretches(kept, excluded))

        guard = ModelGuard(model, self._store, report.notes.append)
        with self._stage("Publishing") as progress:
            outcome = store_model(model, self._store, guard, _facts(retrained, lesson), amend=amend, progress=progress)
            progress(1, 1)
        if outcome.refusal:
            report.problems.append(outcome.refusal)
            return
        report.impressions, report.clicks = len(lesson.new.times), int(lesson.new.outcomes.clicks.sum())
        report.relearnt_impressions = len(lesson.earlier.times) if lesson.earlier and retrained.relearnt else 0
        report.notes.append(
            f"{model.version} is live in {self._store.title}, and has learnt up to {format_time(lesson.stretch.end)}."
        )

    def _this_run(self, state: State) -> LastRun:
        verdict = self._report.verdict
        newest = verdict.newest.clicks if verdict else None
        return windows.run_record(state.last_run, round(time.time(), 3), newest, self._report.pending_since)

    def _require_unchanged(self, state: State) -> None:
        """The same version may be live again after a rollback of another, which excludes what this run has learnt."""
        if not state.is_live(self._live.version) or state.held or state.rolled_back != self._state.rolled_back:
            raise LiveChangedError(f"another version has become live in {self._store.title}")


def _facts(retrained: Retrained, lesson: Lesson) -> ReleaseFacts:
    return {
        "gate_objection": retrained.objection,
        "learnt_until": lesson.stretch.end,
        "last_sound": retrained.last_sound,
    }
