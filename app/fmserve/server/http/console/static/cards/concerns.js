// All that an operator should know of, as one list. The state in the header is the gravest of them.

import { Commands, publishFirst, tryDemo } from "../display/commands.js";
import { counted, listed, moment, share, whole } from "../display/format.js";

// Failures are a concern from this many, and this share of the requests. The console's own stay below that.
const LEAST_FAILURES = 10;
const LEAST_FAILED_SHARE = 0.1;

const TONES = ["bad", "warn", "info"];
const HELD = "What is published is stored, and does not go live.";
const PROBLEM_TITLES = {
  unreachable: "The store cannot be reached.",
  index: "The store’s index cannot be read.",
  behind: "The store is behind this server.",
  empty: "The store lacks what should be served.",
  catalog: "The live catalog could not be used.",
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
const called = (name) => `the model “${name}”`;

/** The header's `tone` and `state`. No hold is hidden by something graver, since it outlasts that. */
export function overallState(concerns) {
  const { tone, state, isHold } = concerns.find((concern) => concern.state) ?? { tone: "good", state: "Serving" };
  return { tone, state: !isHold && concerns.some((concern) => concern.isHold) ? `${state}, held` : state };
}

/** Gravest first. Each has a `tone`, a `title`, a `text`, and the `state` that it puts the server in, if any. */
export function concernsOf(info, isReady, recent) {
  const models = Object.entries(info.models);
  if (!models.some(([, model]) => model.version)) return [nothingServed(info)];
  return [
    failingRequests(recent),
    !isReady && concern("warn", "Not ready", "The server is not ready.", "It is still loading, or is shutting down."),
    ...info.problems.map((found) => problem(titleOf(found, info), `${found.message}.`, ...waysOut(found, info))),
    ...models.map(pendingImpressions),
    recent.dropped > 0 &&
      problem(
        "The prediction log is losing records.",
        `Its disk is slow or full: ${whole(recent.dropped)} ${recent.during}.`,
      ),
    ...unusedCatalogs(models),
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
  ]
    .filter(Boolean)
    .sort((one, other) => TONES.indexOf(one.tone) - TONES.indexOf(other.tone));
}

function titleOf({ kind, model: name, version, loaded }, { models }) {
  const ofName = name && name !== "default" ? ` of “${name}”` : "";
  if (loaded) return `The store’s copy of ${kind === "catalog" ? "" : "version "}${version}${ofName} is damaged.`;
  if (kind === "trial") return `The version${ofName} on trial could not be loaded.`;
  if (kind !== "model") return PROBLEM_TITLES[kind];
  return models[name].version ? `The live version${ofName} could not be loaded.` : `The model “${name}” is not served.`;
}

function waysOut({ kind, model: name, version }, info) {
  const model = info.models[name];
  if (!model) return [];
  const commands = Commands.ofModel(info, name);
  if (kind === "trial") return [commands.repair(version), commands.stopTrial()];
  if (kind === "model") return [commands.repair(version), !model.pinned && commands.rollBack()];
  if (model.pinned || !["behind", "empty"].includes(kind)) return [];
  return [
    commands.activate("give the store this server’s version", model.wanted),
    commands.publishAgain(model.wanted),
    model.stored?.live !== model.wanted && commands.activate("go back to the store’s version", model.stored?.live),
  ];
}

function nothingServed(info) {
  const { detail, problems, store } = info;
  const reason = detail ?? (problems.map(({ message }) => message).join("; ") || "no model is live");
  const isEmpty = problems.some(({ kind, model }) => kind === "empty" && !model);
  const offers = isEmpty ? [publishFirst(store), tryDemo(store)] : problems.flatMap((found) => waysOut(found, info));
  return concern("bad", "No model", "Not scoring:", `${reason}.`, ...offers);
}

function failingRequests({ requests, failed, commonest, during }) {
  if (failed < LEAST_FAILURES || failed < LEAST_FAILED_SHARE * requests) return null;
  const meaning = STATUS_MEANINGS[commonest.status] ?? "see the server’s log";
  const text = `${share(failed / requests)} failed ${during}, most with ${commonest.status} on ${commonest.route}: ${meaning}.`;
  return concern("bad", "Requests fail", "Requests are failing.", text);
}

/** One model may well have no use for the ads' fields. A catalog that none can use is a mistake. */
function unusedCatalogs(models) {
  const isUsed = models.some(([, { catalog }]) => catalog?.used);
  return models.map(([name, { catalog }]) => {
    if (!catalog || catalog.used) return null;
    const text = `None of the catalog’s columns is a field of ${called(name)}: ${listed(catalog.other_columns)}.`;
    if (!isUsed) return problem("All ads score alike.", text);
    return concern("info", null, "One model scores all ads alike.", text);
  });
}

function pendingImpressions([name, { last_run: run }]) {
  return (
    run?.pending_since &&
    problem(
      `Retraining of ${called(name)} waits for a person.`,
      `The impressions since ${moment(run.pending_since)} are suspect, and have not been learnt. The output of ` +
        "retrain says why. Repair the tracker’s files or, if the change is real, give that job --accept-shift.",
    )
  );
}

function holds(info) {
  const hold = (what, commands) => ({
    ...concern("warn", "Serving, held", `A rollback holds ${what}.`, HELD, commands.endHold()),
    isHold: true,
  });
  return [
    ...Object.entries(info.models).map(([name, { held }]) => held && hold(called(name), Commands.ofModel(info, name))),
    info.store.catalog_held && hold("the catalog", Commands.ofCatalog(info)),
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
