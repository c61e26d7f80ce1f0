// An explanation as a chart: from the bias, through each weight and each pair, to the margin.

import { percent } from "./charts.js";
import { element, styled, table, withProperties } from "./dom.js";
import { counted, decimal, signed } from "./format.js";

const FIRST_SHOWN = { weight: 6, pair: 9 };
const MORE_SHOWN = 50;

/** `valueOf` gives the text of the value that was sent for a field. */
export function waterfall(explanation, valueOf) {
  const unseen = new Set(explanation.unseen.map(({ field }) => field));
  const named = (field) => (typeof field === "number" ? `row ${field}` : field);
  const flag = (...fields) => fields.some((field) => unseen.has(field)) && element("span.flag", "unseen");
  const terms = {
    weight: explanation.fields.map(({ field, weight }) => ({
      amount: weight,
      label: () => [flag(field), named(field), element("span.quiet", valueOf(field))],
    })),
    pair: explanation.pairs.map(({ fields: [one, other], interaction }) => ({
      amount: interaction,
      label: () => [flag(one, other), named(one), element("span.quiet", " × "), named(other)],
    })),
  };
  const chart = element("div");
  const shown = { ...FIRST_SHOWN };
  const draw = () => chart.replaceChildren(drawTable(explanation, terms, shown, showMore));
  function showMore(kind) {
    shown[kind] += MORE_SHOWN;
    draw();
    const group = chart.querySelector(`tbody.${kind}`);
    (group.querySelector("button") ?? withProperties(group, { tabIndex: -1 })).focus({ preventScroll: true });
  }
  draw();
  return chart;
}

const total = (terms) => terms.reduce((sum, term) => sum + term.amount, 0);

/** The largest terms, and one for all the others, so that the steps always add up to the margin. */
function folded(terms, kind, most, showMore) {
  if (terms.length <= most + 1) return terms;
  const button = element("button.plain", counted(terms.length - most, `smaller ${kind}`));
  button.addEventListener("click", () => showMore(kind));
  return [...terms.slice(0, most), { amount: total(terms.slice(most)), label: () => [button] }];
}

function drawTable({ bias, margin }, terms, shown, showMore) {
  let reached = bias;
  const step = (term) => ({ ...term, from: reached, to: (reached += term.amount) });
  const [weights, pairs] = ["weight", "pair"].map((kind) => folded(terms[kind], kind, shown[kind], showMore).map(step));
  const ends = [bias, ...[...weights, ...pairs].map(({ to }) => to)];
  const [least, most] = [Math.min(...ends), Math.max(...ends)];
  const place = (x) => (most > least ? (x - least) / (most - least) : 0.5);

  const mark = (shape, from, to = from) =>
    styled(element(shape), {
      left: percent(place(Math.min(from, to))),
      width: percent(Math.abs(place(to) - place(from))),
    });
  const row = (shape, label, figure, ...marks) => {
    const heading = withProperties(element("th", label), { scope: "row" });
    return element(shape, heading, element("td.number", figure), element("td", element("div.track", marks)));
  };
  const stepRow = ({ label, amount, from, to }) =>
    row(
      "tr.step",
      label(),
      signed(amount),
      mark("i.thread", from),
      mark(`i.bar.${amount < 0 ? "lowers" : "lifts"}`, from, to),
    );
  const group = (kind, title, steps) =>
    steps.length > 0 &&
    element(
      `tbody.${kind}`,
      row("tr.group", title, signed(total(steps)), mark("i.thread", steps[0].from)),
      steps.map(stepRow),
    );
  const end = (title, x) => element("tbody", row("tr.end", title, decimal(x), mark("i.point", x)));

  return table(
    "waterfall",
    { term: "", adds: ".number", "← lowers · lifts →": ".middle" },
    end("Bias", bias),
    group("weight", "Weights", weights),
    group("pair", "Pairs", pairs),
    end("Margin", margin),
  );
}
