// A row for each version that is served, once there are several models or a trial.

import { choose, servedVersions } from "./choice.js";
import { command } from "../display/commands.js";
import { byId, element, onClick, rowHeading, setChildren, table } from "../display/dom.js";
import { NO_FIGURE, probability, share, whole } from "../display/format.js";

const HEADINGS = {
  model: "",
  version: "",
  family: ".wide",
  traffic: ".number",
  scores: ".number.wide.of-trial",
  "mean score": ".number.of-trial",
};

const rows = element("tbody");
byId("versions").append(table("versions", HEADINGS, rows));

export function showVersions({ models, store }, choice) {
  const served = servedVersions(models);
  const unserved = Object.entries(models).filter(([, { version, wanted }]) => wanted && !version);
  byId("models").hidden = served.length + unserved.length < 2 && (choice?.name ?? "default") === "default";
  setChildren(rows, [
    ...served.map((version) => servedRow(version, models[version.name], choice)),
    ...unserved.map(([name]) => element("tr", rowHeading(name), element("td.quiet", "not served"))),
  ]);
  const trials = Object.entries(models).filter(([, model]) => model.trial);
  byId("models").classList.toggle("without-trial", !trials.length);
  setChildren(
    byId("trials"),
    trials.map(([name, { trial }]) => trialNote(name, trial, store)),
  );
}

function servedRow({ name, side, version, share: traffic, scores, mean_p_click: mean }, model, choice) {
  const isChosen = name === choice?.name && side === choice.side;
  const link = onClick(element("button.plain", name), () => choose(name, side));
  return element(
    isChosen ? "tr.chosen" : "tr",
    rowHeading(link, model.trial && element(`span.flag.${side}`, side)),
    element("td.code", version),
    element("td.wide", side === "trial" ? model.trial.family : model.family),
    element("td.number", share(traffic)),
    element("td.number.wide.of-trial", model.trial ? whole(scores) : NO_FIGURE),
    element("td.number.of-trial", mean == null ? NO_FIGURE : probability(mean)),
  );
}

function trialNote(name, trial, store) {
  const [promote, stop] = [`activate ${trial.version}`, "trial --stop"].map((words) => command(words, store, { name }));
  const lines = [
    `Counted on this server since the trial of ${trial.version} began.`,
    ["To promote it: ", promote],
    ["To end it: ", stop],
  ];
  return element(
    "div.note.trial-note",
    lines.map((line) => element("p", line)),
  );
}
