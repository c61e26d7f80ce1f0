// The form that is made from the model's fields. A model without a vocabulary has only the JSON view.

import { byId, element, setTexts, withProperties } from "./dom.js";
import { whole } from "./format.js";

const FEW_FIELDS = 12;
const SHORT_NAME = 22; // A longer name goes above its input, not beside it.

const [asJson, json, filter] = ["as-json", "json", "field-filter"].map(byId);
let model = null;
let inputs = new Map();
let copied = ""; // What was last put into the JSON view. Edits there last until a field changes.

const filled = () => [...inputs].map(([name, input]) => [name, input.value]).filter(([, value]) => value !== "");
const inJsonView = () => asJson.checked || !model.field_count;
const layoutOf = (served) => JSON.stringify([served?.fields, served?.catalog?.fields]);

/** The `features` of a request. */
export function readFeatures() {
  if (!inJsonView()) return Object.fromEntries(filled());
  if (!/^\s*[[{]/.test(json.value)) throw new Error("Expected a JSON object of fields, or a list of pairs.");
  try {
    // A number keeps its own digits: an id of twenty would otherwise be rounded into another category.
    return JSON.parse(json.value, (_, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : value));
  } catch (error) {
    throw new Error(`This is not valid JSON: ${error.message}`);
  }
}

/** What was typed, and the focus, outlive a swap in the fields that the new model has too. */
export function followModel(served) {
  const before = model;
  model = served;
  if (layoutOf(before) === layoutOf(model)) return;
  const example = model.demo ? { ...model.example.features, ...model.example.candidates?.[0] } : {};
  const values = new Map(before ? filled() : Object.entries(example));
  const focused = [...inputs].find(([, input]) => input === document.activeElement)?.[0];
  inputs = new Map();
  const rows = model.fields.map((field, index) => fieldRow(field, index, values.get(field.name) ?? ""));
  const ofAds = new Set(model.catalog?.fields);
  const adRows = rows.filter((_, index) => ofAds.has(model.fields[index].name));
  const otherRows = rows.filter((_, index) => !ofAds.has(model.fields[index].name));
  const heading = adRows.length ? [element("h3", "The ad (left out when ranking)")] : [];
  byId("fields").replaceChildren(...otherRows, ...heading, ...adRows);
  byId("fields").className = model.fields.some(({ name }) => name.length > SHORT_NAME) ? "long-names" : "";
  if (!model.field_count && before?.field_count !== 0) json.value = copied = JSON.stringify(model.example.features);
  filter.hidden = rows.length <= FEW_FIELDS;
  if (filter.hidden) filter.value = "";
  applyFilter();
  showView();
  inputs.get(focused)?.focus();
}

function fieldRow({ name, kind, values }, index, value) {
  const input = withProperties(element("input"), { value, placeholder: kind === "category" ? "" : "number" });
  inputs.set(name, input);
  const choices =
    values &&
    element(
      "datalist",
      values.map((choice) => new Option("", choice)),
    );
  if (choices) input.setAttribute("list", (choices.id = `values-${index}`));
  return element("label", element("span.code", name), input, choices);
}

function applyFilter() {
  const wanted = filter.value.trim().toLowerCase();
  for (const [name, input] of inputs) input.parentElement.hidden = !name.toLowerCase().includes(wanted);
}

function showView() {
  byId("as-json-label").hidden = !model.field_count;
  byId("field-view").hidden = inJsonView();
  json.hidden = !inJsonView();
  setTexts({ "form-hint": hint() });
}

function hint() {
  if (!model.field_count) return "This model has no vocabulary, so it takes [row, x] pairs. Ctrl+Enter scores.";
  if (inJsonView()) return "A request’s features: an object of fields, or [name, x] pairs. Ctrl+Enter scores.";
  const unlisted = model.field_count - model.fields.length;
  const others = unlisted ? ` or the other ${whole(unlisted)} fields` : "";
  return `An empty field is missing. For a list of values${others}, use JSON.`;
}

asJson.addEventListener("change", () => {
  const text = JSON.stringify(Object.fromEntries(filled()), null, 2);
  if (text !== copied) json.value = copied = text;
  showView();
});
json.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) json.form.requestSubmit();
});
filter.addEventListener("input", applyFilter);
filter.addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  [...inputs.values()].find((input) => !input.parentElement.hidden)?.focus();
});
byId("clear").addEventListener("click", () => {
  for (const input of inJsonView() ? [json] : inputs.values()) input.value = "";
  copied = "";
});
