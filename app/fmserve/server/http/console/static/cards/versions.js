// A row for each version that is served, once there are several models or a trial.

import { choose, learntUntil, servedVersions } from "./choice.js";
import { Commands } from "../display/commands.js";
import { byId, element, onClick, rowHeading, setChildren, table, withProperties } from "../display/dom.js";
import { NO_FIGURE, ago, calibration, moment, probability, share, whole } from "../display/format.js";

const HEADINGS = {
  model: "",
  version: "",
  family: ".wide",
  "learnt up to": ".number.wide.of-retrain",
  calibration: ".number.wide.of-retrain",
  traffic: ".number",
  scores: ".number.wide.of-trial",
  "mean score": ".number.of-trial",
};

const rows = element("tbody");
byId("versions").append(table("versions", HEADINGS, rows));

export function showVersions(info, choice) {
  const { models } = info;
  const served = servedVersions(models);
  const unserved = Object.entries(models).filter(([, { version, wanted }]) => wanted && !version);
  byId("models").hidden = served.length + unserved.length < 2 && (choice?.name ?? "default") === "default";
  setChildren(rows, [
    ...served.map((version) => servedRow(version, models[version.name], choice)),
    ...unserved.map(([name]) => element("tr", rowHeading(name), element("td.quiet", "not served"))),
  ]);
  const trials = Object.entries(models).filter(([, model]) => model.trial);
  byId("models").classList.toggle("without-trial", !trials.length);
  const hasLearnt = Object.values(models).some((model) => model.learnt_until || model.last_run);
  byId("models").classList.toggle("without-retrain", !hasLearnt);
  setChildren(
    byId("trials"),
    trials.map(([name, { trial }]) => trialNote(name, trial, Commands.ofModel(info, name))),
  );
}

function servedRow({ name, side, version, share: traffic, scores, mean_p_click: mean }, model, choice) {
  const isChosen = name === choice?.name && side === choice.side;
  const link = onClick(withProperties(element("button.plain", name), { value: side }), () => choose(name, side));
  const learnt = learntUntil(model, version);
  return element(
    isChosen ? "tr.chosen" : "tr",
    rowHeading(link, model.trial && element(`span.flag.${side}`, side)),
    element("td.code", version),
    element("td.wide", side === "trial" ? model.trial.family : model.family),
    element("td.number.wide.of-retrain", learnt ? ago(learnt) : NO_FIGURE),
    element("td.number.wide.of-retrain", calibration(side === "live" ? model.last_run?.calibration : null)),
    element("td.number", share(traffic)),
    element("td.number.wide.of-trial", model.trial ? whole(scores) : NO_FIGURE),
    element("td.number.of-trial", mean == null ? NO_FIGURE : probability(mean)),
  );
}

function trialNote(name, { version, first_version: first, counted_since: since }, commands) {
  const began = first === version ? "" : ` The trial began with ${first}.`;
  return element(
    "div.note.trial-note",
    element("p", `The scores of ${name} are counted on this server since ${moment(since)}, by side.${began}`),
    commands.activate(`promote ${version}`, version),
    commands.stopTrial(),
  );
}
