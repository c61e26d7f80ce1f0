"""Settles the options of `train` against a log's columns and what a warm start inherits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from fmserve.click_logs.columns import JOIN_COLUMNS, matches
from fmserve.errors import InputError, quote
from fmserve.evaluation.log_scorer import is_joined
from fmserve.tables import Table
from fmserve.tables.labels import find_label
from fmserve.training.options import TrainingPlan, TrainOptions
from fmserve.training.warm_start.previous_model import PreviousModel, require_fields

_LONGEST_SEPARATOR = 4


def make_plan(options: TrainOptions, table: Table, previous: PreviousModel | None) -> TrainingPlan:
    plan = _inherited(previous) if previous else TrainingPlan("")
    weight, impressions = (
        given or (None if is_joined(table) and inherited in table.columns else inherited)  # There it is a caller's key.
        for given, inherited in ((options.weight, plan.weight), (options.impressions, plan.impressions))
    )
    counts_clicks = impressions in table.columns and "clicks" in table.columns
    label = find_label(table, options.label, plan.label or ("clicks" if counts_clicks else None))
    if options.label is None and plan.label and label.casefold() != plan.label.casefold():
        raise InputError(
            f"{table.path} has no column {quote(plan.label)}, which is the label of the model in --init. "
            "If it has another name here, give that as --label"
        )
    roles = {label: "the label"}
    for option, name in (("--weight", options.weight), ("--impressions", options.impressions)):
        if name is not None:
            _check_name(table, option, name, roles)
            roles[name] = f"in {option}"
    separators = dict(map(table.list_option, options.lists))
    for text in separators.values():
        if not 1 <= len(text.encode(errors="replace")) <= _LONGEST_SEPARATOR:
            raise InputError(f"--list takes COL or COL:SEP, with a SEP of 1 to 4 bytes, not {quote(text)}")
    for option, names in (("--ignore", options.ignore), ("--numeric", options.numeric)):
        for name in names:
            is_pattern = name not in table.columns and any(fnmatchcase(column, name) for column in table.columns)
            if not is_pattern and not (previous and name in (*previous.kinds, *plan.ignore, *plan.numeric)):
                _check_name(table, option, name, roles)
    roles |= dict.fromkeys(JOIN_COLUMNS, "written by `fmserve join`, and never a feature")
    roles |= dict.fromkeys(options.ignore, "in --ignore")
    for name in options.trust:
        if name not in plan.trust or name in roles:
            _check_name(table, "--trust", name, roles)
    for name in separators.keys() - plan.separators.keys():
        _check_name(table, "--list", name, roles | dict.fromkeys(options.numeric, "in --numeric"))

    # What was the label, the weight or the impressions is still not known to a request.
    retired = {plan.label, plan.weight, plan.impressions} - {label, weight, impressions, None, ""}
    plan = replace(
        plan,
        label=label,
        weight=weight,
        impressions=impressions,
        columns=options.columns or plan.columns,
        ignore=_united(plan.ignore, options.ignore, sorted(map(str, retired))),
        numeric=_united(plan.numeric, options.numeric),
        trust=_united([name for name in plan.trust if not matches(name, options.ignore)], options.trust),
        separators={name: text for name, text in plan.separators.items() if name not in options.numeric} | separators,
        factors=plan.factors if options.factors is None else int(options.factors),
        negative_rate=options.negative_rate or plan.negative_rate,
    )
    if previous:
        _check_previous(previous, table, plan)
        if previous.is_kept_whole:
            _refuse_changes(previous, options, plan)
    return plan


def _inherited(previous: PreviousModel) -> TrainingPlan:
    model, record = previous.model, previous.record
    buckets = [name for name, kind in previous.kinds.items() if kind == "buckets"]
    return TrainingPlan(
        label=record.label or "",
        weight=record.weight,
        impressions=record.impressions,
        columns=record.columns,
        ignore=record.ignore or (),
        numeric=[*record.numeric, *(name for name in buckets if not matches(name, record.numeric))],
        trust=record.trust,
        separators=record.separators | previous.separators,
        factors=max(model.factors, record.factors),
        negative_rate=model.negative_rate,
    )


def _check_previous(previous: PreviousModel, table: Table, plan: TrainingPlan) -> None:
    version = previous.model.version
    if not table.has_pairs:
        require_fields(previous.model)
    elif previous.model.has_vocabulary:
        raise InputError(f"{table.path} has libsvm rows, but model {version} in --init has named fields")
    if 0 < plan.factors < previous.factors:
        raise InputError(
            f"--factors {plan.factors} is fewer than the {previous.factors} of model {version}. Train without --init"
        )
    for name in () if is_joined(table) else sorted(previous.kinds.keys() - set(table.columns)):
        if any(column.casefold() == name.casefold() and column not in previous.kinds for column in table.columns):
            table.require(name, "--init")  # This names the column that differs in letter case.


def _refuse_changes(previous: PreviousModel, options: TrainOptions, plan: TrainingPlan) -> None:
    """Options that would change the fields or the factors of a model that is kept as it is."""
    changes = {
        "--factors": options.factors not in (None, previous.model.factors),
        "--ignore": any(matches(name, options.ignore) for name in previous.kinds),
        "--numeric": any(matches(name, options.numeric) for name, kind in previous.kinds.items() if kind == "category"),
        "--list": any(text != previous.separators.get(name) for name, text in plan.separators.items() if options.lists),
    }
    if given := [option for option, is_change in changes.items() if is_change]:
        raise InputError(
            f"{given[0]} cannot change model {previous.model.version}: --init keeps its fields and its factors as "
            f"they are, and learns a weight for each value. Leave {given[0]} out, or train without --init"
        )


def _check_name(table: Table, option: str, name: str, roles: Mapping[str, str]) -> None:
    table.require(name, option)
    if name in roles:
        raise InputError(f"{option} names {quote(name)}, which is {roles[name]}")


def _united(*lists: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))
