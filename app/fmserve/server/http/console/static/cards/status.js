// The state in the header, the notices under it, and the facts of what is served.

import { learntUntil } from "./choice.js";
import { overallState } from "./concerns.js";
import { byId, element, setChildren, setTexts } from "../display/dom.js";
import { NO_FIGURE, ago, calibration, clock, counted, duration, moment, share, whole } from "../display/format.js";

const FAMILIES = { fm: "FM", hashed: "Hashed FM", ffm: "Field-aware FM", network: "Network" };

let heardAt = null;

function showConcerns(concerns) {
  const { tone, state } = overallState(concerns);
  setTexts({ state, heard: heardAt ? `as of ${clock(heardAt)}` : "" });
  byId("state").className = tone;
  document.title = `${state} · fmserve`;
  const notice = ({ tone, title, text }) => element(`p.notice.${tone}`, element("strong", title), " ", text);
  setChildren(byId("notices"), concerns.map(notice));
}

/** The server did not answer, or wants a token. */
export function showSilence(error, hasToken) {
  for (const id of ["models", "facts"]) byId(id).classList.add("stale");
  byId("enter").hidden = error.status !== 401;
  if (error.status === 401) {
    const title = hasToken ? "The server refused that token." : "This server needs its FMSERVE_TOKEN.";
    showConcerns([{ tone: "info", state: "Locked", title, text: "It is kept only until you leave the page." }]);
  } else {
    const text = `${heardAt ? "What is below is the last that it said. " : ""}The console keeps trying.`;
    showConcerns([{ tone: "bad", state: "No answer", title: error.message, text }]);
  }
}

export function showStatus(concerns, model, scrape) {
  heardAt = new Date();
  for (const id of ["models", "facts"]) byId(id).classList.remove("stale");
  byId("enter").hidden = true;
  byId("facts").hidden = !model;
  showConcerns(concerns);
  if (model) showFacts(model, scrape);
}

function showFacts(model, scrape) {
  const { catalog, store, workers, log } = model;
  const fields = model.field_count ? counted(model.field_count, "field") : "no vocabulary";
  const link = [
    model.family === "network" && model.family_title.replace(/^network /, ""),
    `${model.link} link`,
    model.normalize && "normalised",
    model.negative_rate < 1 && `negative rate ${model.negative_rate}`,
  ];
  setTexts({
    "model-title": Object.keys(model.models).length > 1 ? `Model ${model.name}` : "Model",
    version: model.version,
    "scores-of": model.version,
    age: `${model.demo ? "demo, " : ""}published ${duration(model.age_seconds)} ago`,
    family: model.factors ? FAMILIES[model.family] : "Linear",
    link: link.filter(Boolean).join(", "),
    rows: counted(model.rows, "feature"),
    shape: `${fields}, ${model.factors ? `k = ${model.factors}` : "no interactions"}`,
    catalog: catalog ? counted(catalog.ads, "ad") + (catalog.has_bids ? " with bids" : "") : "none",
    "catalog-age": catalog ? `${catalog.version}, ${duration(catalog.age_seconds)} ago` : "",
    paused: catalog?.paused ? `${whole(catalog.paused)} of them paused` : "",
    store: store.name,
    "store-state": store.reachable ? "reachable" : "not reachable",
    workers: workers.serving < workers.count ? `${workers.serving} of ${workers.count}` : String(workers.count),
    restarts: counted(scrape.total("fmserve_worker_restarts_total"), "restart"),
    log: log ? `${whole(log.written)} written` : "off",
    "log-state": log
      ? `${whole(log.dropped)} dropped. Keeps ${share(log.share)} in ${log.folder}`
      : "see serve --log-dir",
  });
  byId("age").title = model.published_at;
  showLearning(model.models[model.name], model.version);
}

function showLearning(named, version) {
  const [until, run] = [learntUntil(named, version), named.last_run];
  setTexts({
    learnt: until ? ago(until) : NO_FIGURE,
    "learnt-at": until ? moment(until) : "see fmserve retrain",
    "last-run": run ? `calibration ${calibration(run.calibration)} at the last run, ${ago(run.at)}` : "",
  });
}
