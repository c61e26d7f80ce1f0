// Polls the server while the page is in view, and tells each card what is served.

import { getMetrics, getModel } from "./api.js";
import { byId } from "./dom.js";
import * as impression from "./impression.js";
import * as neighbours from "./neighbours.js";
import * as ranking from "./ranking.js";
import * as scoring from "./scoring.js";
import { Scrape } from "./scrape.js";
import { showSilence, showStatus } from "./status.js";
import { showTraffic } from "./traffic.js";

const POLL_MS = 2_000;

let hadModel = false;

async function poll() {
  let served, scrape;
  try {
    // One after the other, so that a busy event loop answers its callers in between.
    served = await getModel();
    scrape = Scrape.parse(await getMetrics());
  } catch (error) {
    showSilence(error.message);
    showTraffic(null);
    return;
  }
  showStatus(served, scrape);
  showTraffic(scrape);
  byId("bench").hidden = !served.model;
  if (!served.model) return;
  for (const card of [impression, scoring, ranking, neighbours]) card.followModel(served.model);
  if (!hadModel && served.model.demo) showExample(served.model);
  hadModel = true;
}

/** Only for the demo: elsewhere, opening the console must add nothing to the counts of scores and missing values. */
function showExample(model) {
  scoring.score();
  if (model.catalog) ranking.rank();
  const [first] = Object.entries(model.example.features);
  if (model.factors && model.field_count && first) neighbours.findNeighbours(first.join("="));
}

for (;;) {
  await poll().catch(reportError);
  await new Promise((resume) => setTimeout(resume, POLL_MS));
  if (document.hidden) {
    await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
  }
}
