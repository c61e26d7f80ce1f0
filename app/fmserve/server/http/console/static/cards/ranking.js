// The catalog's best ads for the form's impression.

import { Answer, warnings } from "./answer.js";
import { post } from "../data/api.js";
import { percent } from "../display/charts.js";
import { command } from "../display/commands.js";
import { byId, element, onClick, rowHeading, styled, table, withProperties } from "../display/dom.js";
import { amount, probability } from "../display/format.js";
import { chooseAd, inputAt, readBody } from "./impression.js";
import * as scoring from "./scoring.js";

const TOP = 8;

const by = byId("rank-by");
let model = null;
let choice = null;

export function followModel(served, chosen) {
  [model, choice] = [served, chosen];
  byId("rank").disabled = !model.catalog;
  by.hidden = !model.catalog?.has_bids;
  if (by.hidden) by.value = "p_click";
}

export const answer = new Answer("ranking", {
  hint: () => "Press Rank ads to search the whole catalog for this impression.",
  whyNot() {
    if (model.catalog) return null;
    const isOneFile = !model.store.generation;
    if (isOneFile || model.problems.length) return "There is no catalog to rank.";
    return ["There is no catalog to rank. To publish one: ", command("catalog ADS --id COLUMN", model.store)];
  },
  question: () => ({ features: readBody().context(model.catalog?.fields ?? []), by: by.value }),
  reply: bestAds,
  inputAt,
});

async function bestAds({ features, by: order }) {
  const { keys } = choice;
  // Only /explain names the values that the model has not seen. A row that it cannot take is ranked all the same.
  const [reply, { unseen }] = await Promise.all([
    post("rank", { features, top: TOP, by: order, ...keys }),
    post("explain", { features, ...keys }).catch(() => ({})),
  ]);
  const sortedBy = reply.value ?? reply.p_click;
  const rows = reply.ads.map((ad, index) => {
    const figures = [
      probability(reply.p_click[index]),
      ...(reply.value ? [amount(reply.bid[index]), probability(reply.value[index])] : []),
    ];
    const bar = styled(element("i.bar.lifts"), { width: percent(sortedBy[index] / sortedBy[0] || 0) });
    return element(
      "tr",
      rowHeading(
        withProperties(
          onClick(element("button.plain", ad), () => explainAd(ad)),
          { title: ad },
        ),
      ),
      figures.map((figure) => element("td.number", figure)),
      element("td", element("div.track", bar)),
    );
  });
  const headings = { ad: "", p_click: ".number", ...(reply.value && { bid: ".number", value: ".number" }), "": "" };
  const note = element("p.note", "From ", element("span.code", reply.version), ". Click an ad to explain its score.");
  return {
    source: reply,
    content: [...warnings({ ...reply, unseen }), table("ads", headings, element("tbody", rows)), note],
  };
}

function explainAd(ad) {
  chooseAd(ad);
  scoring.answer.ask({ reveal: true });
}

by.addEventListener("change", () => answer.ask());
