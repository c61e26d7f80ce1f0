// A feature's nearest neighbours in V, and the admin token that any model but the demo needs for them.

import { Answer, markChangedQuestions } from "./answer.js";
import { getSimilar, tokens } from "../data/api.js";
import { byId, element, onClick, onSubmit, rowHeading, table } from "../display/dom.js";
import { signed } from "../display/format.js";
import { recall, remember } from "../data/memory.js";

const TOP = 6;

const [form, feature, among, by] = ["similar", "feature", "among", "similar-by"].map(byId);
const [unlock, tokenInput] = ["unlock", "token"].map(byId);
let model = null;
let choice = null;

function whyNot() {
  if (model.family === "ffm") return "A field-aware model has no one vector for a feature, so it has no neighbours.";
  if (model.family === "hashed") return "A hashed model keeps no list of its features, so it has no neighbours.";
  return !model.factors && "This model has no interactions (k = 0), so its features have no neighbours.";
}

export function followModel(served, chosen) {
  const before = model;
  [model, choice] = [served, chosen];
  if (!before) feature.value = recall("feature") ?? exampleFeature();
  if (before?.version !== model.version) fitForm(model);
}

function exampleFeature() {
  return (model.demo && model.field_count && Object.entries(model.example.features)[0]?.join("=")) || "";
}

function fitForm({ fields }) {
  form.hidden = by.hidden = Boolean(whyNot());
  unlock.hidden ||= form.hidden;
  among.hidden = !fields.length;
  feature.placeholder = fields.length ? "field=value" : "row number";
  const names = fields.flatMap(({ name, values }) => (values ?? []).map((value) => `${name}=${value}`));
  byId("features").replaceChildren(...names.map((name) => new Option("", name)));
  const chosen = among.value;
  const options = fields.map(({ name }) => new Option(`in ${name}`, name, false, name === chosen));
  among.replaceChildren(new Option("in any field", ""), ...options);
}

const answer = new Answer("neighbours", {
  hint: () => "Name a feature to see those whose vectors are closest to its own.",
  whyNot,
  question: () => ({ feature: feature.value, by: by.value, field: among.value }),
  reply: neighbours,
  inputAt: ({ status }) => (status === 401 ? tokenInput : status === 422 && feature),
});

export function find(options) {
  if (feature.value && !whyNot()) answer.ask(options);
}

function findNamed(name) {
  feature.value = name;
  remember("feature", name);
  feature.focus();
  find();
}

async function neighbours(question) {
  const reply = await getSimilar({ ...question, top: TOP, ...choice.keys }).catch(askForToken);
  unlock.hidden = true;
  const rows = reply.neighbours.map(({ feature: name, angle, dot }) => {
    const link = onClick(element("button.plain", name), () => findNamed(name));
    return element(
      "tr",
      rowHeading(link),
      element("td.number", `${angle.toFixed(0)}°`),
      element("td.number", signed(dot)),
    );
  });
  const found = table("features", { feature: "", angle: ".number", dot: ".number" }, element("tbody", rows));
  const note = element("p.note", `Closest to ${reply.feature} in `, element("span.code", reply.version), ".");
  return {
    source: reply,
    content: rows.length ? [found, note] : [element("p.hint", "No other feature there has a vector.")],
  };
}

function askForToken(error) {
  unlock.hidden = error.status !== 401;
  if (unlock.hidden) throw error;
  const why =
    "Features’ names can hold user ids, so this needs the admin token. It is kept only until you leave the page.";
  error.message = error.cause = tokens.admin ? "The server refused that token." : why;
  tokens.admin = "";
  throw error;
}

feature.addEventListener("input", () => {
  remember("feature", feature.value);
  markChangedQuestions();
});
onSubmit(form, () => find({ reveal: true }));
onSubmit(unlock, () => {
  tokens.admin = tokenInput.value.trim();
  unlock.reset();
  feature.focus();
  find({ reveal: true });
});
for (const select of [among, by]) select.addEventListener("change", () => find());
