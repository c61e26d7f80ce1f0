// All that an operator should know of, as one list. The state in the header is the gravest of them.

import { command } from "../display/commands.js";
import { counted, listed, share, whole } from "../display/format.js";

// Failures are a concern from this many, and this share of the requests. The console's own stay below that.
const LEAST_FAILURES = 10;
const LEAST_FAILED_SHARE = 0.1;

const PROBLEM_TITLES = {
  unreachable: "The store cannot be reached.",
  index: "The store’s index cannot be read.",
  behind: "The store is behind this server.",
  empty: "The store lacks what should be served.",
  model: "The live model could not be loaded.",
  catalog: "The live catalog could not be used.",
  trial: "The version on trial could not be loaded.",
  worker: "A worker is stuck.",
};
const STATUS_MEANINGS = {
  401: "their token is wrong",
  404: "they name a model that is not served",
  413: "they are past a limit",
  422: "they are not valid for their model. Paste one under Impression to see why",
  503: "the server is overloaded, or lacks the model or the catalog that they need",
};

const concern = (tone, state, title, ...text) => ({ tone, state, title, text });
const problem = (title, ...text) => concern("warn", "Serving, with problems", title, ...text);
const called = (name) => (name === "default" ? "the model" : `the model ${name}`);

/** Gravest first. Each has a `tone`, a `title`, a `text`, and the `state` that it puts the server in, if any. */
export function concernsOf(info, isReady, recent) {
  const models = Object.entries(info.models);
  if (!models.some(([, model]) => model.version)) return [nothingServed(info)];
  return [
    failingRequests(recent),
    !isReady && concern("warn", "Not ready", "The server is not ready.", "It is still loading, or is shutting down."),
    ...info.problems.map((found) => problem(PROBLEM_TITLES[found.kind], `${found.message}.`, ...wayOut(found, info))),
    ...models.map(unusedCatalog),
    recent.dropped > 0 &&
      problem(
        "The prediction log is losing records.",
        `Its disk is slow or full: ${whole(recent.dropped)} ${recent.during}.`,
      ),
    ...holds(info),
    ...models.map(pin),
    ...models.map(loading),
    info.workers.behind > 0 &&
      concern(
        "info",
        null,
        "A swap is under way.",
        `${counted(info.workers.behind, "worker")} may still give old answers.`,
      ),
  ].filter(Boolean);
}

function wayOut({ kind, model: name }, { models, store }) {
  if (!name || models[name]?.pinned) return [];
  const offer = (purpose, words) => [` To ${purpose}: `, command(words, store, { name })];
  if (kind === "model") return offer("go back to the version before", "rollback");
  if (kind === "trial") return offer("end the trial", "trial --stop");
  if (kind === "behind")
    return offer("give the store this server’s version", `activate ${models[name].wanted ?? "VERSION"}`);
  return [];
}

function nothingServed({ detail, problems, store }) {
  const reason = detail ?? (problems.map(({ message }) => message).join("; ") || "no model is live");
  const isEmpty = problems.some(({ kind }) => kind === "empty");
  const advice = [
    "\nA model shows here by itself after ",
    command("publish MODEL", store),
    " or ",
    command("demo", store),
  ];
  return concern("bad", "No model", "Not scoring:", `${reason}.`, ...(isEmpty ? advice : []));
}

function failingRequests({ requests, failed, commonest, during }) {
  if (failed < LEAST_FAILURES || failed < LEAST_FAILED_SHARE * requests) return null;
  const meaning = STATUS_MEANINGS[commonest.status] ?? "see the server’s log";
  const text = `${share(failed / requests)} failed ${during}, most with ${commonest.status} on ${commonest.route}: ${meaning}.`;
  return concern("bad", "Requests fail", "Requests are failing.", text);
}

function unusedCatalog([name, { catalog }]) {
  if (!catalog || catalog.used) return null;
  return problem(
    "All ads score alike.",
    `None of the catalog’s columns is a field of ${called(name)}: ${listed(catalog.other_columns)}.`,
  );
}

function holds({ models, store, problems }) {
  const hold = (what, version, series) =>
    concern(
      "warn",
      "Serving, held",
      `A rollback holds ${what}.`,
      "What is published is stored, and does not go live. ",
      ...(version
        ? ["To end the hold and keep this version: ", command(`activate ${version}`, store, series)]
        : [
            "To end the hold: ",
            command("activate VERSION", store, series),
            ", with one of ",
            command("versions", store, series),
          ]),
    );
  // A catalog that is served is the store's live one only while all is well. So is a model that is not pinned.
  const entries = Object.values(models);
  const isSettled = !problems.length && !entries.some((model) => model.loading);
  const catalog = isSettled && entries.find((model) => model.catalog)?.catalog.version;
  return [
    ...Object.entries(models).map(
      ([name, { held, wanted, pinned }]) => held && hold(called(name), !pinned && wanted, { name }),
    ),
    store.catalog_held && hold("the catalog", catalog, { catalog: true }),
  ];
}

function pin([name, { pinned }]) {
  return (
    pinned &&
    concern("info", null, `Pinned to ${pinned}.`, `This server does not follow the store for ${called(name)}.`)
  );
}

function loading([name, model]) {
  return (
    model.loading &&
    concern("info", null, "Loading.", `A change to ${called(name)}, its trial or its catalog is on its way.`)
  );
}
