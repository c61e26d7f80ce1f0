// The catalog's best ads for the form's impression.

import { Answer, warnings } from "./answer.js";
import { post } from "../data/api.js";
import { percent } from "../display/charts.js";
import { publishCatalog } from "../display/commands.js";
import { byId, element, onClick, rowHeading, styled, table } from "../display/dom.js";
import { amount, counted, probability } from "../display/format.js";
import { chooseAd, inputAt, readBody } from "./impression.js";
import * as scoring from "./scoring.js";

const TOP = 8;
const SHORT_ID = 12; // Beside longer ones, the bars give up their room.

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
    return !model.catalog && ["There is no catalog to rank.", publishCatalog(model.store)];
  },
  question() {
    const body = readBody();
    return { features: body.context(model.catalog?.fields ?? []), by: by.value, options: body.options };
  },
  reply: bestAds,
  inputAt,
});

async function bestAds({ features, by: order, options }) {
  const { keys } = choice;
  // Only /explain names the values that the model has not seen. A row that it cannot take is ranked all the same.
  const [reply, { unseen }] = await Promise.all([
    post("rank", { ...options, features, top: TOP, by: order, ...keys }),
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
      rowHeading(onClick(element("button.plain", ad), () => explainAd(ad))),
      figures.map((figure) => element("td.number", figure)),
      element("td", element("div.track", bar)),
    );
  });
  const headings = { ad: "", p_click: ".number", ...(reply.value && { bid: ".number", value: ".number" }), "": "" };
  const paused = model.catalog?.paused > 0 && `, without ${counted(model.catalog.paused, "paused ad")}`;
  const version = element("span.code", reply.version);
  const note = element("p.note", "From ", version, paused, ". Click an ad to explain its score.");
  const shape = reply.ads.some((ad) => ad.length > SHORT_ID) ? "ads.long-names" : "ads";
  return {
    source: reply,
    content: [...warnings({ ...reply, unseen }), table(shape, headings, element("tbody", rows)), note],
  };
}

function explainAd(ad) {
  chooseAd(ad);
  scoring.answer.ask({ reveal: true });
}

by.addEventListener("change", () => answer.ask());
