// The form. Its one state is a text, which the JSON view shows as it is, and of which the fields are another view.

import { markChangedQuestions } from "./answer.js";
import { Body } from "../data/body.js";
import { followBody } from "./choice.js";
import { byId, element, onClick, setChildren, setTexts, withProperties } from "../display/dom.js";
import { shortened } from "../display/format.js";
import { readValue, valueText } from "../data/json.js";
import { recall, remember } from "../data/memory.js";

const FEW_FIELDS = 12;
const LONGEST_CHOICE = 60;
const SHORT_NAME = 22; // A longer name goes above its input, not beside it.

const [asJson, json, filter, candidate, adId] = ["as-json", "json", "field-filter", "candidate", "ad-id"].map(byId);
let model = null;
let draft = null; // The `text`, the `chosen` candidate, any ad that is `tried` with it, and whether it is shown `asJson`.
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
  const [key, step, nextStep] = place;
  if (inJsonView()) return (isTyped || status === 422) && json;
  if (key === "candidates") return step === body.chosen && inputs.get(nextStep);
  return key === "ad" ? adId : key === "features" && inputs.get(step);
}

export function followModel(served) {
  const before = model;
  model = served;
  if (before?.catalog?.version !== model.catalog?.version) catalogAd = null;
  if (draftName(before) !== draftName(model)) setDraft(recall(draftName(model)) ?? firstDraft());
  else draw();
  if (body) followBody(body, model);
}

/** Only the demo's example has real values. Its ad comes from the catalog, as that of a ranking does. */
function firstDraft() {
  const { features, candidates = [] } = model.demo || !model.field_count ? model.example : {};
  const [id] = model.catalog ? Object.values(candidates[0] ?? {}) : [];
  const first = new Body(id ? { features, ads: [id] } : { features, candidates });
  return { text: first.text, chosen: 0, tried: null, asJson: false };
}

function setDraft(changes) {
  draft = { ...draft, ...changes };
  try {
    [body, fault] = [Body.read(draft), null];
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

const editBody = ({ text, chosen }, changes) => edit({ text, chosen, ...changes });

function editText(text, changes) {
  edit({ text, tried: null, ...changes });
  if (body) followBody(body, model);
}

/** Several rows stay as they are, and the ad is only tried with the chosen one. */
export function chooseAd(id) {
  if (body?.choices.length > 1) edit({ tried: { id, fields: adFields() } });
  else if (body) editBody(body.withAd(id, adFields()));
}

export function showAdFields(id, fields) {
  catalogAd = { id: valueText(id), fields };
  draw();
}

function draw() {
  drawChoices(body?.choices ?? []);
  setValue(json, draft.text);
  asJson.checked = inJsonView();
  asJson.disabled = !fitsFields();
  byId("field-view").hidden = inJsonView();
  json.hidden = !inJsonView();
  setTexts({ "form-hint": hint() });
  if (fitsFields()) drawFields();
}

function drawChoices(choices) {
  const place = (index) => `${index + 1} of ${choices.length}`;
  const option = (label, value) => new Option(shortened(label, LONGEST_CHOICE), value);
  const tried = body && draft.tried?.id && option(`${place(body.chosen)}, with the ad ${draft.tried.id}`, "tried");
  setChildren(candidate, [...choices.map((text, index) => option(`${place(index)}: ${text}`, index)), tried]);
  candidate.hidden = choices.length < 2;
  setValue(candidate, tried ? "tried" : String(body?.chosen));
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
  byId("edit-ad").hidden = !knownAdFields() || !adFields().length || body.ads.length > 1;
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
  edit({ chosen: candidate.selectedIndex, tried: null });
  json.form.requestSubmit();
});
adId.addEventListener("input", () => chooseAd(adId.value));
onClick(byId("edit-ad"), () => {
  editBody(body.withAdFields(knownAdFields(), adFields()), { tried: null });
  inputs.get(adFields()[0])?.focus();
});
filter.addEventListener("input", applyFilter);
filter.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  [...inputs.values()].find((input) => !input.parentElement.hidden)?.focus();
});
onClick(byId("clear"), () => editText("", { chosen: 0 }));
