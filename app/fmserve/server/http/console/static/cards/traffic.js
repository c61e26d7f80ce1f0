// Rate, latency and scores, from the differences between the scrapes of the last two minutes.

import { drawLines, drawScores } from "../display/charts.js";
import { byId, setTexts } from "../display/dom.js";
import { NO_FIGURE, compact, counted, duration, latency, listed, probability, rate, whole } from "../display/format.js";
import { Scrape, quantile } from "../data/scrape.js";

const SPAN_SECONDS = 120;
const TIME_TICKS = [
  [0, "2 min ago"],
  [0.5, "1 min"],
  [1, "now"],
];
const ROUTES = {
  "/predict": ["/predict", "/v2/models/{model}/infer", "/v2/models/{model}/versions/{version}/infer"],
  "/rank": ["/rank"],
};
const SCORING = { route: Object.values(ROUTES).flat() };
const REQUESTS = "fmserve_requests_total";
// "Recently" is this long, or on a quiet server as long as this many requests took.
const RECENT_SECONDS = 10;
const RECENT_REQUESTS = 20;

let intervals = []; // Each has its `start` and `end` in seconds, the `counts` between them, and the `swapped` names.
let last = null;
let chosen = { model: "default", side: "live" }; // The labels of the scores that are shown.

const now = () => performance.now() / 1000;
const length = (interval) => interval.end - interval.start;
const placeOf = (interval) => 1 - (now() - interval.end) / SPAN_SECONDS;
const timeAxis = () => ({ ticks: TIME_TICKS, swaps: intervals.filter(hasSwap).map(placeOf) });
const hasSwap = (interval) => interval.swapped.length > 0;
const sumOver = (some) => Scrape.sum(some.map((interval) => interval.counts));
const secondsOf = (some) => some.reduce((sum, interval) => sum + length(interval), 0);
const duringOf = (some) => (some.length ? `in ${duration(secondsOf(some))}` : "seen yet");
const sumOf = (samples) => samples.reduce((sum, sample) => sum + sample.value, 0);
const failures = (counts) => counts.select(REQUESTS, SCORING).filter(({ labels }) => labels.status !== "200");

/** The names under which a version or a trial has come or gone. */
function swappedNames(before, after) {
  const versions = (scrape) =>
    ["fmserve_model_info", "fmserve_trial_share"].flatMap((name) =>
      scrape.select(name).map(({ labels }) => `${labels.model} ${name} ${labels.version}`),
    );
  const [old, current] = [versions(before), versions(after)];
  const changed = [...old, ...current].filter((version) => !(old.includes(version) && current.includes(version)));
  return changed.map((version) => version.split(" ")[0]);
}

/** A null scrape, from a server that did not answer, leaves a gap. */
export function addScrape(scrape) {
  const end = now();
  const counts = scrape && last && end - last.at < SPAN_SECONDS && scrape.since(last.scrape);
  if (counts) intervals.push({ start: last.at, end, counts, swapped: swappedNames(last.scrape, scrape) });
  last = scrape && { scrape, at: end };
  intervals = intervals.filter((interval) => interval.end > end - SPAN_SECONDS);
}

/** The latest intervals, back to a gap or to one that `isBreak`, since what came before says nothing of now. */
function latestUntil(isBreak) {
  const nextStart = (index) => intervals[index + 1]?.start ?? last?.at;
  const broken = intervals.findLastIndex((interval, index) => isBreak(interval) || interval.end !== nextStart(index));
  return intervals.slice(broken + 1);
}

const sinceChosenCame = () => latestUntil((interval) => interval.swapped.includes(chosen.model));

/** What has just happened: the scoring requests, their failures, and the records that the prediction log lost. */
export function recentCounts() {
  const recent = [];
  let requests = 0;
  for (const interval of latestUntil(hasSwap).reverse()) {
    if (secondsOf(recent) >= RECENT_SECONDS && requests >= RECENT_REQUESTS) break;
    recent.push(interval);
    requests += interval.counts.total(REQUESTS, SCORING);
  }
  const counts = sumOver(recent);
  const failed = failures(counts).sort((one, other) => other.value - one.value);
  const dropped = counts.select("fmserve_log_records_total").filter(({ labels }) => labels.result !== "written");
  return {
    during: duringOf(recent),
    requests,
    failed: sumOf(failed),
    commonest: failed[0]?.labels,
    dropped: sumOf(dropped),
  };
}

/** Of the chosen version's scores, or null if there have been none. */
export function meanScore(counts = sumOver(sinceChosenCame())) {
  const scored = counts.total("fmserve_p_click_count", chosen);
  return scored ? counts.total("fmserve_p_click_sum", chosen) / scored : null;
}

export function showTraffic(choice) {
  if (choice) chosen = { model: choice.name, side: choice.side };
  const [counts, during] = [sumOver(intervals), duringOf(intervals)];
  byId("swap-key").hidden = !intervals.some(hasSwap);
  showRates(counts, during);
  showLatency(counts, during);
  showScores(sinceChosenCame());
}

function points(measure) {
  return intervals.map((interval, index) => ({
    x: placeOf(interval),
    y: measure(interval),
    joined: intervals[index - 1]?.end === interval.start,
  }));
}

function showRates(counts, during) {
  const rateOf = (route) => (interval) => interval.counts.total(REQUESTS, { route: ROUTES[route] }) / length(interval);
  const failedRate = (interval) => sumOf(failures(interval.counts)) / length(interval);
  const latest = intervals.findLast((interval) => interval.end === last?.at);
  const figure = (measure) => (latest ? rate(measure(latest)) : NO_FIGURE);
  const failed = failures(counts).map(({ labels, value }) => `${whole(value)} × ${labels.status} on ${labels.route}`);
  setTexts({
    "predict-rate": figure(rateOf("/predict")),
    "rank-rate": figure(rateOf("/rank")),
    "failed-rate": figure(failedRate),
    failures: failed.length ? `Failed ${during}: ${listed(failed)}.` : `No failures ${during}.`,
  });
  byId("failures").classList.toggle("bad", failed.length > 0);
  const lines = { second: points(rateOf("/rank")), first: points(rateOf("/predict")) };
  drawLines(byId("rate-chart"), failed.length ? { ...lines, failed: points(failedRate) } : lines, compact, timeAxis());
}

function showLatency(counts, during) {
  const labels = { route: ROUTES[byId("latency-route").value] };
  const estimate = (scrape, fraction) => quantile(scrape.histogram("fmserve_request_seconds", labels), fraction);
  const figure = (found) => (found ? (found.beyond ? "> " : "") + latency(found.value) : NO_FIGURE);
  const line = (fraction) => points((interval) => estimate(interval.counts, fraction)?.value ?? null);
  const timed = counts.total("fmserve_request_seconds_count", labels);
  setTexts({
    p50: figure(estimate(counts, 0.5)),
    p99: figure(estimate(counts, 0.99)),
    timed: timed ? `Of ${counted(timed, "answer")} ${during}, estimated from buckets.` : `No answers ${during}.`,
  });
  drawLines(byId("latency-chart"), { second: line(0.99), first: line(0.5) }, latency, timeAxis());
}

function showScores(some) {
  const [counts, during] = [sumOver(some), duringOf(some)];
  const scored = counts.total("fmserve_p_click_count", chosen);
  const unseen = counts
    .select("fmserve_unseen_values_total", chosen)
    .sort((one, other) => other.value - one.value);
  const fields = listed(
    unseen.map(({ labels, value }) => `${whole(value)} in ${labels.field}`),
    3,
  );
  setTexts({
    "mean-score": scored ? probability(meanScore(counts)) : NO_FIGURE,
    "score-count": some.length ? whole(scored) : NO_FIGURE,
    "unseen-values": fields
      ? `Unseen values ${during}: ${fields}.`
      : `No ${scored ? "unseen values" : "scores"} ${during}.`,
  });
  drawScores(byId("score-chart"), counts.histogram("fmserve_p_click", chosen));
}

byId("latency-route").addEventListener("change", () => showTraffic());
