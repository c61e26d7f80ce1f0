// What is typed, as a body for /predict. Whatever form it was pasted in, it is read into this one.

import { readCsv } from "./csv.js";
import { isObject, readJson, valueText, writeJson } from "./json.js";

const isRow = (value) => isObject(value) || (Array.isArray(value) && value.every(Array.isArray));
const isEmpty = (row) => Object.keys(row).length === 0;
const isMissing = (value) => ["", "[]"].includes(valueText(value));
const without = (row, names) =>
  Array.isArray(row) ? row : Object.fromEntries(Object.entries(row).filter(([name]) => !names.includes(name)));

/**
 * Never changed: an edit gives a new one. `chosen` is the place of the candidate or the ad that is explained. `tried`
 * is the `id` and the `fields` of a catalog's ad that stands in for that one's, and is no part of the text.
 */
export class Body {
  #pasted;

  constructor({ features, candidates, ads, ...others }, { chosen = 0, tried = null, pasted = null } = {}) {
    this.#pasted = pasted;
    this.features = flattened(features ?? {}, "features");
    this.candidates = asRows(candidates ?? []).map((row, index) => flattened(row, `candidates[${index}]`));
    this.ads = ads ?? [];
    if (!Array.isArray(this.ads)) throw new Error("ads: expected a list of ids.");
    if (this.ads.length && this.candidates.length) throw new Error("Give ads or candidates, not both.");
    this.others = others;
    this.chosen = chosen < this.choices.length ? chosen : 0;
    const row = joined(this.features, this.candidates[this.chosen] ?? {});
    this.row = tried?.id ? without(row, tried.fields) : row;
    this.ad = tried ? tried.id || undefined : this.ads[this.chosen];
  }

  /** `text` is a whole body, only its features, or CSV. */
  static read({ text, chosen, tried }) {
    if (!text.trim()) return new Body({});
    if (!/^\s*[[{]/.test(text)) {
      const rows = readCsv(text);
      return new Body(rows.length > 1 ? { candidates: rows } : { features: rows[0] }, { chosen, tried });
    }
    let json;
    try {
      json = readJson(text.trim());
    } catch (error) {
      throw new Error(`This is not valid JSON: ${error.message}`);
    }
    const holdsRows = [json.features, json.candidates, json.ads].some((part) => isObject(part) || Array.isArray(part));
    if (!holdsRows) return new Body({ features: json });
    const { ad, ...body } = json;
    const isForExplain = ad != null && !json.candidates && !json.ads;
    if (isForExplain) return new Body({ ...body, ads: [ad] });
    return new Body(json, { chosen, tried, pasted: text.trim() });
  }

  /** The model that it names, or the first of them. */
  get modelName() {
    return this.others.model || this.others.models?.[0] || null;
  }

  /** As text, or "" if it has none. */
  get unit() {
    return valueText(this.others.unit);
  }

  /** Its keys that neither hold rows nor say who is to answer, such as the `where` of a body for /rank. */
  get options() {
    return without(this.others, ["model", "models", "unit", "id"]);
  }

  /** All of it for the server to judge, letter for letter if it was pasted, with these keys where it has none. */
  textToSend({ model, unit }) {
    const lacking = writeJson({ model: this.modelName ? undefined : model, unit: this.unit ? undefined : unit });
    const text = this.#pasted ?? this.text;
    return lacking === "{}" ? text : `${text.slice(0, -1)}, ${lacking.slice(1)}`;
  }

  get text() {
    const [candidates, ads] = [this.candidates, this.ads].map((list) => (list.length ? list : undefined));
    return writeJson({ features: this.features, candidates, ads, ...this.others }, 2);
  }

  /** A few words for each candidate or ad. */
  get choices() {
    return [...this.ads.map(valueText), ...this.candidates.map((row) => Object.values(row).map(valueText).join(", "))];
  }

  /** The row without the fields that a catalog gives. */
  context(adFields) {
    return without(this.row, adFields);
  }

  withValue(name, value) {
    const edited = (row) => (value === "" ? without(row, [name]) : { ...row, [name]: value });
    if (!this.candidates.some((row) => Object.hasOwn(row, name)))
      return this.#with({ features: edited(this.features) });
    const candidates = this.candidates.with(this.chosen, edited(this.candidates[this.chosen]));
    return this.#with({ features: without(this.features, [name]), candidates });
  }

  /** For a body of one row: with the catalog's ad of this id in place of its own. An empty id takes the ad away. */
  withAd(id, adFields) {
    return this.#with({ features: this.context(adFields), candidates: [], ads: id ? [id] : [] });
  }

  /** For a body of at most one of `ads`: with an ad's values written out, so that they can be changed. */
  withAdFields(values, adFields) {
    return adFields.reduce((body, name) => body.withValue(name, values[name] ?? ""), this.#with({ ads: [] }));
  }

  #with(changes) {
    const { features, candidates, ads } = this;
    return new Body({ features, candidates, ads, ...this.others, ...changes }, { chosen: this.chosen });
  }
}

/** Nested objects become dotted paths, by the server's rules. Pairs stay as they are. */
function flattened(row, place) {
  if (!isRow(row)) throw new Error(`${place}: expected an object of fields, or a list of pairs.`);
  if (Array.isArray(row)) return row;
  const fields = new Map();
  function add(path, value) {
    if (isObject(value)) Object.entries(value).forEach(([key, inner]) => add(`${path}.${key}`, inner));
    else if (Array.isArray(value)) value.forEach((item) => add(path, item));
    else if (fields.has(path)) fields.get(path).push(value);
    else fields.set(path, [value]);
  }
  for (const [name, value] of Object.entries(row)) add(name, value);
  return Object.fromEntries([...fields].map(([path, values]) => [path, values.length > 1 ? values : values[0]]));
}

function asRows(candidates) {
  if (Array.isArray(candidates)) return candidates;
  const columns = isObject(candidates) ? Object.entries(candidates) : [];
  const first = columns[0]?.[1];
  if (!first || !columns.every(([, column]) => Array.isArray(column) && column.length === first.length)) {
    throw new Error("candidates: expected a list of rows, or columns of equal length.");
  }
  return first.map((_, index) => Object.fromEntries(columns.map(([name, column]) => [name, column[index]])));
}

function joined(features, candidate) {
  if (isEmpty(candidate)) return features;
  if (isEmpty(features)) return candidate;
  if (Array.isArray(features) !== Array.isArray(candidate)) {
    throw new Error("Only one row can be explained: give features and candidates both as fields, or both as pairs.");
  }
  if (Array.isArray(features)) return [...features, ...candidate];
  const given = Object.entries(candidate).filter(([, value]) => !isMissing(value));
  const twice = given.find(([name]) => Object.hasOwn(features, name) && !isMissing(features[name]));
  if (twice) throw new Error(`“${twice[0]}” has a value in both features and a candidate.`);
  return { ...features, ...Object.fromEntries(given) };
}
