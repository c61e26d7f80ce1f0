// Rate, latency and scores, from the differences between the scrapes of the last two minutes.

import { drawLines, drawScores } from "./charts.js";
import { byId, setTexts } from "./dom.js";
import { NO_FIGURE, compact, counted, duration, latency, listed, probability, rate, whole } from "./format.js";
import { Scrape, quantile } from "./scrape.js";

const SPAN_SECONDS = 120;
const TIME_TICKS = [
  [0, "2 min ago"],
  [0.5, "1 min"],
  [1, "now"],
];
const ROUTES = ["/predict", "/rank"];
const REQUESTS = "fmserve_requests_total";

let intervals = []; // Each has its `start` and `end` in seconds, the `counts` between them, and `swapped`.
let last = null;

const now = () => performance.now() / 1000;
const length = (interval) => interval.end - interval.start;
const placeOf = (interval) => 1 - (now() - interval.end) / SPAN_SECONDS;
const timeAxis = () => ({ ticks: TIME_TICKS, swaps: intervals.filter((interval) => interval.swapped).map(placeOf) });
const versionIn = (scrape) => scrape.select("fmserve_model_info")[0]?.labels.version;
const sumOf = (samples) => samples.reduce((sum, sample) => sum + sample.value, 0);
const failures = (counts) =>
  counts.select(REQUESTS).filter(({ labels }) => ROUTES.includes(labels.route) && labels.status !== "200");

/** A null scrape, from a server that did not answer, leaves a gap. */
export function showTraffic(scrape) {
  const end = now();
  const counts = scrape && last && end - last.at < SPAN_SECONDS && scrape.since(last.scrape);
  if (counts) intervals.push({ start: last.at, end, counts, swapped: versionIn(scrape) !== versionIn(last.scrape) });
  last = scrape && { scrape, at: end };
  intervals = intervals.filter((interval) => interval.end > end - SPAN_SECONDS);
  draw();
}

function draw() {
  const counts = Scrape.sum(intervals.map((interval) => interval.counts));
  const seconds = intervals.reduce((sum, interval) => sum + length(interval), 0);
  const during = intervals.length ? `in ${duration(seconds)}` : "seen yet";
  byId("swap-key").hidden = !intervals.some((interval) => interval.swapped);
  showRates(counts, during);
  showLatency(counts, during);
  showScores(counts, during);
}

function points(measure) {
  return intervals.map((interval, index) => ({
    x: placeOf(interval),
    y: measure(interval),
    joined: intervals[index - 1]?.end === interval.start,
  }));
}

function showRates(counts, during) {
  const rateOf = (route) => (interval) => interval.counts.total(REQUESTS, { route }) / length(interval);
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
  const labels = { route: byId("latency-route").value };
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

function showScores(counts, during) {
  const scored = counts.total("fmserve_p_click_count");
  const unseen = counts.select("fmserve_unseen_values_total").sort((one, other) => other.value - one.value);
  const fields = listed(
    unseen.map(({ labels, value }) => `${whole(value)} in ${labels.field}`),
    3,
  );
  setTexts({
    "mean-score": scored ? probability(counts.total("fmserve_p_click_sum") / scored) : NO_FIGURE,
    "score-count": intervals.length ? whole(scored) : NO_FIGURE,
    "unseen-values": fields
      ? `Unseen values ${during}: ${fields}.`
      : `No ${scored ? "unseen values" : "scores"} ${during}.`,
  });
  drawScores(byId("score-chart"), counts.histogram("fmserve_p_click"));
}

byId("latency-route").addEventListener("change", draw);
