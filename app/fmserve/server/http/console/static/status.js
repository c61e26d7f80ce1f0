// What is served, and anything that is wrong with it.

import { byId, element, setChildren, setTexts } from "./dom.js";
import { clock, counted, duration } from "./format.js";

const PROBLEM_TITLES = {
  unreachable: "The store cannot be reached.",
  empty: "The store has nothing to serve.",
  model: "The store’s live model was refused.",
  catalog: "The store’s live catalog was refused.",
};

let heardAt = null;

const notice = (tone, title, ...text) => element(`p.notice.${tone}`, element("strong", title), " ", text);
const command = (text) => element("code", `fmserve ${text}`);

function showState(tone, state, notices) {
  setTexts({ state, heard: heardAt ? `as of ${clock(heardAt)}` : "" });
  byId("state").className = tone;
  document.title = `${state} · fmserve`;
  setChildren(byId("notices"), notices);
}

export function showSilence(cause) {
  byId("facts").classList.add("stale");
  const rest = heardAt ? "What is below is the last that it said. " : "";
  showState("bad", "No answer", [notice("bad", cause, rest, "The console keeps trying.")]);
}

export function showStatus({ model, reason }, scrape) {
  heardAt = new Date();
  byId("facts").classList.remove("stale");
  byId("facts").hidden = !model;
  if (!model) {
    const isEmpty = scrape.total("fmserve_problem", { kind: "empty" }) > 0;
    showState("warn", "No model", [notice("warn", "Not scoring:", reason), ...(isEmpty ? [advice()] : [])]);
    return;
  }
  showFacts(model, scrape);
  const notices = [...model.problems.map(problemNotice), ...holdNotices(model.store)];
  if (!scrape.total("fmserve_ready")) showState("warn", "Not ready", notices);
  else if (model.problems.length) showState("warn", "Serving, with problems", notices);
  else showState("good", "Serving", notices);
}

function advice() {
  const commands = [command("publish MODEL"), " or ", command("demo")];
  return element("p.notice", "Run ", commands, " on this store, and the model will show here by itself.");
}

const problemNotice = ({ kind, message }) => notice("warn", PROBLEM_TITLES[kind], message);

function holdNotices({ held, pinned }) {
  const hold = ["New versions are stored, but do not go live until ", command("activate VERSION"), " is run."];
  return [
    held && notice("warn", "A rollback holds the store.", ...hold),
    pinned && notice("info", `Pinned to ${pinned}.`, "This server does not follow the store’s live model."),
  ].filter(Boolean);
}

function showFacts(model, scrape) {
  const { catalog, store } = model;
  const corrections = [
    model.normalize && "normalised",
    model.negative_rate < 1 && `negative rate ${model.negative_rate}`,
  ];
  setTexts({
    version: model.version,
    age: `${model.demo ? "demo, " : ""}published ${duration(model.age_seconds)} ago`,
    rows: counted(model.rows, "feature"),
    shape: `${model.field_count ? counted(model.field_count, "field") : "no vocabulary"}, k = ${model.factors}`,
    link: model.link,
    corrections: corrections.filter(Boolean).join(", ") || "no downsampling",
    catalog: catalog ? counted(catalog.ads, "ad") + (catalog.has_bids ? " with bids" : "") : "none",
    "catalog-age": catalog ? `${catalog.version}, ${duration(catalog.age_seconds)} ago` : "",
    store: store.name,
    "store-state": (store.reachable ? "reachable" : "not reachable") + (store.held ? ", held" : ""),
    workers: String(scrape.total("fmserve_workers")),
    restarts: counted(scrape.total("fmserve_worker_restarts_total"), "restart"),
  });
  byId("age").title = model.published_at;
}
