// The score of the form's impression, and its explanation.

import { Answer, warnings } from "./answer.js";
import { post, postText } from "../data/api.js";
import { choose } from "./choice.js";
import { element, onClick, withProperties } from "../display/dom.js";
import { decimal, listed, probability, times, whole } from "../display/format.js";
import { inputAt, readBody, showAdFields } from "./impression.js";
import { valueText } from "../data/json.js";
import { meanScore } from "./traffic.js";
import { waterfall } from "../display/waterfall.js";

const DRY_RUN = "predict/dry-run";

let model = null;
let choice = null;

export function followModel(served, chosen) {
  [model, choice] = [served, chosen];
}

export const answer = new Answer("explanation", {
  hint: () => "Fill in some fields and press Score, to see what lifts the probability of a click and what lowers it.",
  question() {
    const body = readBody();
    return { request: { features: body.row, ad: body.ad }, text: body.textToSend({}) };
  },
  reply: scoreAndExplain,
  inputAt,
});

/** Neither route adds to the metrics or to a trial's figures. */
async function explain({ features, ad }, keys) {
  try {
    return await post("explain", { features, ad, ...keys });
  } catch (error) {
    if (error.status !== 413) throw error;
    const reply = await post(DRY_RUN, { features, ads: ad === undefined ? undefined : [ad], ...keys });
    return { ...reply, p_click: reply.p_click[0], whyUnexplained: error.message };
  }
}

async function scoreAndExplain({ request }) {
  const { keys, side, otherSide } = choice;
  // Only one row is explained, but a caller would get no score if /predict refused any part of the body.
  const body = readBody();
  const predicted = await postText(DRY_RUN, body.textToSend(keys));
  const [reply, otherReply] = await Promise.all([
    explain(request, keys),
    otherSide && explain(request, otherSide.keys).catch((error) => ({ error })),
  ]);
  if (reply.ad) showAdFields(request.ad, reply.ad);
  const figures = element(
    "dl.figures",
    figure(
      "p_click",
      withProperties(element("dd.score", probability(reply.p_click)), { title: reply.p_click }),
      byline(reply, keys.unit && side),
    ),
    otherSide && otherFigure(otherReply, otherSide),
    averageFigure(reply.p_click),
  );
  const causes = reply.whyUnexplained
    ? [element("p.notice.warn", `Not explained: ${reply.whyUnexplained}`)]
    : [waterfall(reply, model.family === "ffm" ? "field" : "row"), ...notes(reply, request)];
  return { source: reply, content: [figures, ...warnings(reply), otherVersionNotice(body, predicted, reply), ...causes] };
}

const figure = (title, value, ...under) => element("div", element("dt", title), value, element("dd.under", ...under));
const byline = ({ version }, side) => [side && `${side} `, element("span.code", version)];

function otherFigure(reply, { name, side, version }) {
  const value = element("dd.other-score", reply.error ? "refused" : probability(reply.p_click));
  const link = onClick(element("button.plain", byline({ version, ...reply }, side)), () => choose(name, side));
  return figure("on the other side", value, link);
}

/** A model that fmserve did not train has no click rate of its own. */
function averageFigure(p) {
  const average = model.click_rate ?? meanScore();
  const what = model.click_rate ? "click rate in training" : "mean of recent scores";
  return (
    average > 0 &&
    figure("beside the average", element("dd.ratio", times(p / average)), `${probability(average)}, the ${what}`)
  );
}

/** The user may have left the model that the body names, or the side that its unit gets. */
function otherVersionNotice({ modelName, unit }, predicted, { version }) {
  const dealt = predicted.models?.[modelName] ?? predicted;
  const why =
    modelName && modelName !== model.name
      ? `The body names the model ${modelName}, but ${model.name} scored it.`
      : unit && dealt.version !== version && `The body’s unit gets ${dealt.version}, but ${version} scored it.`;
  return why && element("p.notice.warn", why);
}

function notes({ pairs, network, ad, margin }, { features }) {
  const given = new Map(Object.entries({ ...ad, ...features }));
  const isMissing = (name) => !Array.isArray(features) && valueText(given.get(name)) === "";
  const missing = model.fields.map(({ name }) => name).filter(isMissing);
  const among = model.field_count > model.fields.length ? ` among the first ${whole(model.fields.length)} fields` : "";
  const isPartOfAnAd = !ad && model.catalog?.fields.some(isMissing) && !model.catalog.fields.every(isMissing);
  return [
    !pairs.length && network === null && "No interactions: only the weights count here.",
    missing.length > 0 && `Missing${among}: ${listed(missing)}.`,
    isPartOfAnAd && "Best ads scores an ad with all of its fields. Click it there, or give its id, to do so here.",
    model.negative_rate < 1 &&
      `p_click corrects the margin, ${decimal(margin)}, for a negative rate of ${model.negative_rate}.`,
  ].map((text) => text && element("p.note", text));
}
