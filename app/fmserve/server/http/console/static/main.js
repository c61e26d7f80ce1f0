// Polls the server while the page is in view, and tells each card what is served.

import { followServed } from "./cards/answer.js";
import { getMetrics, getModel, tokens } from "./data/api.js";
import { followModels, onChoice } from "./cards/choice.js";
import { concernsOf } from "./cards/concerns.js";
import { byId, onClick, onSubmit } from "./display/dom.js";
import * as impression from "./cards/impression.js";
import * as neighbours from "./cards/neighbours.js";
import * as ranking from "./cards/ranking.js";
import * as scoring from "./cards/scoring.js";
import { Scrape } from "./data/scrape.js";
import { showSilence, showStatus } from "./cards/status.js";
import { addScrape, recentCounts, showTraffic } from "./cards/traffic.js";
import { showVersions } from "./cards/versions.js";

const POLL_MS = 2_000;

let scrape = null;
let hadModel = false;
let lastLook = Promise.resolve();

/** Looks take turns, so that an earlier reply is never shown after a later one. */
const look = (options) => (lastLook = lastLook.then(() => readAndShow(options)).catch(reportError));

/** A look between two polls takes no scrape, since a rate over a moment would be noise. */
async function readAndShow({ isPoll }) {
  let info, choice, model;
  try {
    // One after the other, so that a busy event loop answers its callers in between.
    info = await getModel();
    choice = followModels(info.models);
    const isDescribed = choice?.name === info.name && choice?.version === info.version;
    model = choice && (isDescribed ? info : await getModel(choice.keys));
    if (isPoll || !scrape) addScrape((scrape = Scrape.parse(await getMetrics())));
  } catch (error) {
    addScrape((scrape = null));
    showSilence(error, tokens.server !== "");
    showTraffic();
    followServed(null);
    return;
  }
  showTraffic(choice);
  showStatus(concernsOf(info, scrape.total("fmserve_ready") > 0, recentCounts()), model, scrape);
  showVersions(info, choice);
  byId("traffic").hidden = false;
  byId("bench").hidden = !model;
  if (model) for (const card of [impression, scoring, ranking, neighbours]) card.followModel(model, choice);
  followServed(model);
  if (model?.demo && !hadModel) showExample(model);
  hadModel ||= Boolean(model);
}

/** Only for the demo: elsewhere, opening the console must add nothing to the counts of requests and values. */
function showExample(model) {
  scoring.answer.ask();
  if (model.catalog) ranking.answer.ask();
  neighbours.find();
}

/** The two cards answer for one impression, so either button brings both up to date. */
function askAbout(asked, other) {
  other.answer.update();
  asked.answer.ask({ reveal: true });
}

onSubmit(byId("impression"), () => askAbout(scoring, ranking));
onClick(byId("rank"), () => askAbout(ranking, scoring));
onChoice(() => look({ isPoll: false }));
onSubmit(byId("enter"), () => {
  tokens.server = byId("server-token").value.trim();
  byId("enter").reset();
  for (const link of document.querySelectorAll("nav .raw")) link.hidden = true; // A link cannot send a token.
  look({ isPoll: false });
});

// The header stays in view and may wrap. Whatever is scrolled to, as by Tab, must end up below it.
new ResizeObserver(([{ target }]) => {
  document.documentElement.style.scrollPaddingTop = `${target.offsetHeight + 8}px`;
}).observe(byId("top"));

for (;;) {
  await look({ isPoll: true });
  await new Promise((resume) => setTimeout(resume, POLL_MS));
  if (document.hidden) {
    await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
  }
}
