// The form. Its one state is a text, which the JSON view shows as it is, and of which the fields are another view.

import { markChangedQuestions } from "./answer.js";
import { Body } from "../data/body.js";
import { choose } from "./choice.js";
import { byId, element, onClick, setChildren, setTexts, withProperties } from "../display/dom.js";
import { shortened } from "../display/format.js";
import { readValue, valueText } from "../data/json.js";
import { recall, remember } from "../data/memory.js";

const FEW_FIELDS = 12;
const SHORT_NAME = 22; // A longer name goes above its input, not beside it.

const [asJson, json, filter, candidate, adId] = ["as-json", "json", "field-filter", "candidate", "ad-id"].map(byId);
let model = null;
let draft = null; // The `text`, the `chosen` candidate, and whether it is shown `asJson`.
let body = null; // What the text says, unless it has a `fault`.
let fault = null;
let inputs = new Map();
let layout = "";
let catalogAd = null; // The `id` and the `fields` of the last ad that the server has looked up.

// Fields and row numbers mean nothing to each other's models, so each kind has a draft of its own.
const draftName = (served) => served && (served.field_count ? "fields" : "pairs");
const fitsFields = () =>
  model.field_count > 0 && body !== null && ![body.features, ...body.candidates].some(Array.isArray);
const inJsonView = () => draft.asJson || !fitsFields();
const adFields = () => model.catalog?.fields ?? [];
const knownAdFields = () => (body.ad !== undefined && catalogAd?.id === valueText(body.ad) ? catalogAd.fields : null);

/** Throws if the text cannot be read. */
export function readBody() {
  if (fault) throw fault;
  return body;
}

/** The input that an error of the text's, or of a request made from it, is about. */
export function inputAt({ isTyped, place = [], status }) {
  if (inJsonView()) return (isTyped || (status === 422 && ["features", "ad"].includes(place[0]))) && json;
  return place[0] === "ad" ? adId : place[0] === "features" && inputs.get(place[1]);
}

export function followModel(served) {
  const before = model;
  model = served;
  if (before?.catalog?.version !== model.catalog?.version) catalogAd = null;
  if (draftName(before) !== draftName(model)) setDraft(recall(draftName(model)) ?? firstDraft());
  else draw();
}

/** Only the demo's example has real values. Its ad comes from the catalog, as that of a ranking does. */
function firstDraft() {
  const { features, candidates = [] } = model.demo || !model.field_count ? model.example : {};
  const [id] = model.catalog ? Object.values(candidates[0] ?? {}) : [];
  const first = new Body(id ? { features, ads: [id] } : { features, candidates });
  return { text: first.text, chosen: 0, asJson: false };
}

function setDraft(changes) {
  draft = { ...draft, ...changes };
  try {
    [body, fault] = [Body.read(draft.text, draft.chosen), null];
  } catch (error) {
    [body, fault] = [null, Object.assign(error, { isTyped: true })];
  }
  draw();
}

function edit(changes) {
  setDraft(changes);
  remember(draftName(model), draft);
  markChangedQuestions();
}

const editBody = ({ text, chosen }) => edit({ text, chosen });

/** A body that names its model is scored by that one. */
function editText(text, changes) {
  edit({ text, ...changes });
  const name = body?.others.model ?? body?.others.models?.[0];
  if (name && name !== model.name) choose(name);
}

export function chooseAd(id) {
  if (body) editBody(body.withAd(id, adFields()));
}

export function showAdFields(id, fields) {
  catalogAd = { id: valueText(id), fields };
  draw();
}

function draw() {
  const choices = body?.choices ?? [];
  setChildren(
    candidate,
    choices.map((text, index) => new Option(`${index + 1} of ${choices.length}: ${shortened(text)}`)),
  );
  candidate.hidden = choices.length < 2;
  setValue(candidate, candidate.options[body?.chosen]?.value ?? "");
  setValue(json, draft.text);
  asJson.checked = inJsonView();
  asJson.disabled = !fitsFields();
  byId("field-view").hidden = inJsonView();
  json.hidden = !inJsonView();
  setTexts({ "form-hint": hint() });
  if (fitsFields()) drawFields();
}

function setValue(input, text) {
  if (input.value !== text) input.value = text; // Setting it would move the caret.
}

function drawFields() {
  const names = new Set(model.fields.map(({ name }) => name));
  const isTypedIn = (name) => inputs.get(name) === document.activeElement;
  const others = [...new Set([...inputs.keys(), ...Object.keys(body.row)])]
    .filter((name) => !names.has(name) && (Object.hasOwn(body.row, name) || isTypedIn(name)))
    .map((name) => ({ name, kind: "category" }));
  const wantedLayout = JSON.stringify([model.fields, adFields(), others]);
  if (layout !== wantedLayout) layOut(others);
  layout = wantedLayout;

  const hasAd = body.ad !== undefined;
  const values = new Map(Object.entries({ ...knownAdFields(), ...body.row }));
  for (const [name, input] of inputs) {
    input.readOnly = hasAd && adFields().includes(name) && !Object.hasOwn(body.row, name);
    const text = valueText(values.get(name));
    if (valueText(readValue(input.value)) !== text) input.value = text;
  }
  setValue(adId, valueText(body.ad));
  byId("ad-part").hidden = !model.catalog && !hasAd;
  byId("edit-ad").hidden = !knownAdFields() || !adFields().length;
}

function layOut(others) {
  const focused = [...inputs].find(([, input]) => input === document.activeElement)?.[0];
  inputs = new Map();
  const isOfAds = ({ name }) => adFields().includes(name);
  byId("own-fields").replaceChildren(...model.fields.filter((field) => !isOfAds(field)).map(fieldRow));
  byId("ad-fields").replaceChildren(...model.fields.filter(isOfAds).map(fieldRow));
  byId("other-fields").replaceChildren(...others.map(fieldRow));
  byId("other-part").hidden = !others.length;
  byId("fields").className = [...inputs.keys()].some((name) => name.length > SHORT_NAME) ? "long-names" : "";
  filter.hidden = inputs.size <= FEW_FIELDS;
  if (filter.hidden) filter.value = "";
  applyFilter();
  inputs.get(focused)?.focus();
}

function fieldRow({ name, kind, values }) {
  const input = withProperties(element("input"), { placeholder: kind === "category" ? "" : "number" });
  input.addEventListener("input", () => editBody(body.withValue(name, readValue(input.value))));
  inputs.set(name, input);
  const choices =
    values &&
    element(
      "datalist",
      values.map((choice) => new Option("", choice)),
    );
  if (choices) input.setAttribute("list", (choices.id = `values-${inputs.size}`));
  return element("label", element("span.code", name), input, choices);
}

function applyFilter() {
  const wanted = filter.value.trim().toLowerCase();
  for (const [name, input] of inputs) input.parentElement.hidden = !name.toLowerCase().includes(wanted);
}

function hint() {
  const form = model.example.features?.[0]?.length === 3 ? "[field, row, x]" : "[row, x] pairs";
  if (!model.field_count) return `This model has no vocabulary, so it takes ${form}. Ctrl+Enter scores.`;
  if (!inJsonView())
    return 'An empty field is missing, and ["a", "b"] is a list. A request or CSV can be pasted anywhere.';
  const why = fitsFields()
    ? ""
    : fault
      ? " The fields return once this can be read."
      : " Pairs cannot be shown as fields.";
  return `A body for /predict, its features alone, or a CSV header and rows. Ctrl+Enter scores.${why}`;
}

asJson.addEventListener("change", () => edit({ asJson: asJson.checked }));
json.addEventListener("input", () => editText(json.value, { asJson: true }));
json.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) json.form.requestSubmit();
});
byId("field-view").addEventListener("paste", (event) => {
  const text = event.clipboardData.getData("text");
  if (!/^\s*\{|\S[^\n]*\n\s*\S/.test(text)) return;
  event.preventDefault();
  event.target.blur();
  editText(text, { chosen: 0 });
  json.form.requestSubmit();
});
candidate.addEventListener("change", () => {
  edit({ chosen: candidate.selectedIndex });
  json.form.requestSubmit();
});
adId.addEventListener("input", () => chooseAd(adId.value));
onClick(byId("edit-ad"), () => {
  const used = Object.entries(knownAdFields()).filter(([name]) => adFields().includes(name));
  editBody(body.withAdFields(Object.fromEntries(used)));
  inputs.get(adFields()[0])?.focus();
});
filter.addEventListener("input", applyFilter);
filter.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  [...inputs.values()].find((input) => !input.parentElement.hidden)?.focus();
});
onClick(byId("clear"), () => edit({ text: "", chosen: 0 }));
