// The catalog's best ads for the form's impression.

import { Answer, ignoredNotice } from "./answer.js";
import { post } from "./api.js";
import { percent } from "./charts.js";
import { byId, element, styled, table, withProperties } from "./dom.js";
import { counted, listed, probability, valueText } from "./format.js";
import { readFeatures } from "./impression.js";

const TOP = 8;

const answer = new Answer("ranking");
const by = byId("rank-by");
let catalog = null;

export function followModel(model) {
  catalog = model.catalog;
  byId("rank").disabled = !catalog;
  by.hidden = !catalog?.has_bids;
  if (by.hidden) by.value = "p_click";
  if (catalog) answer.hint("Press Rank ads to search the whole catalog for this impression.");
  else answer.hint("There is no catalog. Publish one with “fmserve catalog” to rank ads.", { instead: true });
  answer.follow(model);
}

export const rank = () => answer.ask(bestAds);

function withoutTheAd(features) {
  if (Array.isArray(features)) return features;
  return Object.fromEntries(Object.entries(features).filter(([name]) => !catalog.fields.includes(name)));
}

async function bestAds() {
  const features = withoutTheAd(readFeatures());
  const reply = await post("rank", { features, top: TOP, by: by.value });
  const largest = Math.max(...reply.p_click);
  const rows = reply.ads.map((ad, index) =>
    element(
      "tr",
      withProperties(element("th", ad), { scope: "row", title: ad }),
      element("td.number", probability(reply.p_click[index])),
      element(
        "td",
        element("div.track", styled(element("i.bar.lifts"), { width: percent(reply.p_click[index] / largest) })),
      ),
    ),
  );
  const ads = table("ads", { ad: "", p_click: ".number", "": "" }, element("tbody", rows));
  return { source: reply, content: [ignoredNotice(reply), ads, element("p.note", `For ${describe(features)}.`)] };
}

/** The form may have been edited since, so the list says whom it is for. */
function describe(features) {
  if (Array.isArray(features)) return counted(features.length, "pair");
  return (
    listed(
      Object.entries(features).map(([name, value]) => `${name}=${valueText(value)}`),
      6,
    ) || "an empty impression"
  );
}

byId("rank").addEventListener("click", rank);
by.addEventListener("change", rank);
