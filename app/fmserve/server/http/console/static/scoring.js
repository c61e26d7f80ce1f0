// The score of the form's impression, and its explanation.

import { Answer, ignoredNotice } from "./answer.js";
import { post } from "./api.js";
import { byId, element, withProperties } from "./dom.js";
import { decimal, listed, probability, valueText, whole } from "./format.js";
import { readFeatures } from "./impression.js";
import { waterfall } from "./waterfall.js";

const answer = new Answer("explanation");
let model = null;

export function followModel(served) {
  model = served;
  answer.hint("Fill in some fields and press Score, to see what lifts the probability of a click and what lowers it.");
  answer.follow(model);
}

export const score = () => answer.ask(scoreAndExplain);

/** The figure is /predict's, as callers get it. So it is shown even for a row that is too large to explain. */
async function scoreAndExplain() {
  const features = readFeatures();
  const [reply, explanation] = await Promise.all([
    post("predict", { features }),
    post("explain", { features }).catch((error) => ({ failure: error.message })),
  ]);
  const swapped = explanation.version !== reply.version && "the model was swapped meanwhile. Score again";
  const failure = explanation.failure ?? swapped;
  const [p] = reply.p_click;
  const figures = element(
    "dl.figures",
    figure("p_click", withProperties(element("dd.score", probability(p)), { title: p })),
    !failure && figure("margin", element("dd", decimal(explanation.margin))),
    figure("model", element("dd.code", reply.version)),
  );
  const causes = failure ? [element("p.notice.warn", `Not explained: ${failure}`)] : describe(explanation, features);
  return { source: reply, content: [figures, ignoredNotice(reply), ...causes] };
}

const figure = (title, value) => element("div", element("dt", title), value);

function describe(explanation, features) {
  const sent = new Map(Array.isArray(features) ? [] : Object.entries(features));
  const isMissing = (field) => !Array.isArray(features) && (sent.get(field) ?? "") === "";
  const valueOf = (field) => (isMissing(field) ? " (missing)" : sent.has(field) && `=${valueText(sent.get(field))}`);
  const unseen = explanation.unseen.map(({ field, value }) => `“${valueText(value)}” in ${field}`);
  const missing = model.fields.map((field) => field.name).filter(isMissing);
  const among = model.field_count > model.fields.length ? ` among the first ${whole(model.fields.length)} fields` : "";
  return [
    unseen.length > 0 && element("p.notice.warn", `The model has not seen ${listed(unseen)}.`),
    waterfall(explanation, valueOf),
    missing.length > 0 && element("p.note", `Missing${among}: ${listed(missing)}.`),
    model.negative_rate < 1 &&
      element("p.note", `p_click corrects the margin for a negative rate of ${model.negative_rate}.`),
  ];
}

byId("impression").addEventListener("submit", (event) => {
  event.preventDefault();
  score();
});
