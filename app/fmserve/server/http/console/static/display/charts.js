// The traffic charts. Marks stretch with the window, and their labels are ordinary text that does not.

import { element, styled, withProperties } from "./dom.js";
import { share } from "./format.js";

export const percent = (fraction) => `${100 * fraction}%`;

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** A round number, at least `largest`, whose half is round too. */
function ceiling(largest) {
  const unit = 10 ** Math.floor(Math.log10(largest));
  return unit * [1, 2, 4, 6, 8, 10].find((step) => step * unit >= largest);
}

/** `ticks` are pairs of a place from 0 to 1 and a label. */
function draw(chart, top, label, marks, ticks) {
  const levels = [1, 0.5, 0].map((level) => element("span", top && level ? label(level * top) : "\u00a0"));
  const places = ticks.map(([place, text]) => styled(element("span", text), { left: percent(place) }));
  chart.replaceChildren(element("div.levels", levels), element("div.plot", marks), element("div.ticks", places));
}

/** `lines` maps a class to its points `{ x, y, joined }`, with x from 0 to 1. A null y leaves a gap. */
export function drawLines(chart, lines, label, { ticks, swaps }) {
  const largest = Math.max(0, ...Object.values(lines).flatMap((points) => points.map((point) => point.y)));
  const top = largest && ceiling(largest);
  const paths = Object.entries(lines).map(([className, points]) => {
    const steps = points.map(({ x, y, joined }, index) => {
      if (y === null) return "";
      const place = `${x} ${1 - y / (top || 1)}`;
      return joined && points[index - 1]?.y != null ? `L${place}` : `M${place}h0`; // `h0` shows a lone point.
    });
    return svg("path", { class: className, d: steps.join("") });
  });
  paths.unshift(svg("path", { class: "swaps", d: swaps.map((x) => `M${x} 0v1`).join("") }));
  draw(chart, top, label, [svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, ...paths)], ticks);
}

/** One bar for each bucket of probabilities, as its share of all. */
export function drawScores(chart, buckets) {
  const total = buckets.reduce((sum, bucket) => sum + bucket.count, 0);
  const top = total && ceiling(Math.max(...buckets.map((bucket) => bucket.count)) / total);
  const describe = ({ from, to, count }) => `${from} to ${Math.min(to, 1)}: ${share(count / total)}`;
  const bars = buckets.map((bucket) => {
    const bar = bucket.count > 0 && styled(element("i"), { height: percent(bucket.count / total / top) });
    return withProperties(element("div.bucket", bar), { title: total ? describe(bucket) : "" });
  });
  const ticks = buckets
    .map(({ to }, index) => [(index + 1) / buckets.length, String(Math.min(to, 1))])
    .filter(([, edge]) => ["0.0001", "0.001", "0.01", "0.1", "0.5", "1"].includes(edge));
  draw(chart, top, share, bars, ticks);
  chart.ariaLabel =
    buckets
      .filter((bucket) => bucket.count)
      .map(describe)
      .join("; ") || "No scores";
}
