// An explanation as a chart: from the bias, through each weight, each pair and any network, to the margin.

import { percent } from "./charts.js";
import { element, onClick, rowHeading, styled, table, withProperties } from "./dom.js";
import { counted, decimal, shortened, signed } from "./format.js";

const FIRST_SHOWN = { weight: 6, pair: 9 };
const MORE_SHOWN = 50;
const LONGEST_VALUES = 200;

/** `numbered` is what a number stands for in a model without a vocabulary: "row" or "field". */
export function waterfall(explanation, numbered) {
  const unseen = new Set(explanation.unseen.map(({ field }) => field));
  function named(field, value) {
    if (typeof field === "number")
      return element("span.feature", `${numbered} ${field}`, element("span.quiet", ` (${value})`));
    if (!value) return element("span.feature.quiet", `${field} missing`);
    return element("span.feature", element("span.quiet", `${field}=`), value);
  }
  const flag = (...fields) => fields.some((field) => unseen.has(field)) && element("span.flag", "unseen");
  const terms = {
    weight: explanation.fields.map(({ field, weight, values }) => ({
      amount: weight,
      label: () => [flag(field), named(field, shortened(values.join(", "), LONGEST_VALUES))],
    })),
    pair: explanation.pairs.map(({ fields: [one, other], values, interaction }) => ({
      amount: interaction,
      label: () => [flag(one, other), named(one, values[0]), " × ", named(other, values[1])],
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
  const button = onClick(element("button.plain", counted(terms.length - most, `smaller ${kind}`)), () =>
    showMore(kind),
  );
  return [...terms.slice(0, most), { amount: total(terms.slice(most)), label: () => [button] }];
}

function drawTable({ bias, network, margin }, terms, shown, showMore) {
  let reached = bias;
  const step = (term) => ({ ...term, from: reached, to: (reached += term.amount) });
  const [weights, pairs] = ["weight", "pair"].map((kind) => folded(terms[kind], kind, shown[kind], showMore).map(step));
  const layers = network !== null && step({ amount: network, label: () => ["Network"] });
  const ends = [bias, margin, ...[...weights, ...pairs].map(({ to }) => to)];
  const [least, most] = [Math.min(...ends), Math.max(...ends)];
  const place = (x) => (most > least ? (x - least) / (most - least) : 0.5);

  const mark = (shape, from, to = from) =>
    styled(element(shape), {
      left: percent(place(Math.min(from, to))),
      width: percent(Math.abs(place(to) - place(from))),
    });
  const row = (shape, label, figure, ...marks) =>
    element(shape, rowHeading(label), element("td.number", figure), element("td", element("div.track", marks)));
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
    layers && element("tbody.network", stepRow(layers)),
    end("Margin", margin),
  );
}
