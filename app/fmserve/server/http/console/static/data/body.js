// What is typed, as a body for /predict. Whatever form it was pasted in, it is read into this one.

import { readCsv } from "./csv.js";
import { isObject, readJson, valueText, writeJson } from "./json.js";

const KEYS = ["features", "candidates", "ads", "model", "models", "unit", "id"];

const isRow = (value) => isObject(value) || (Array.isArray(value) && value.every(Array.isArray));
const isEmpty = (row) => Object.keys(row).length === 0;
const isMissing = (value) => ["", "[]"].includes(valueText(value));
const without = (row, names) =>
  Array.isArray(row) ? row : Object.fromEntries(Object.entries(row).filter(([name]) => !names.includes(name)));

/** Never changed: an edit gives a new one. `chosen` is the place of the candidate or the ad that is explained. */
export class Body {
  constructor({ features, candidates, ads, ...others }, chosen = 0) {
    this.features = flattened(features ?? {}, "features");
    this.candidates = asRows(candidates ?? []).map((row, index) => flattened(row, `candidates[${index}]`));
    this.ads = ads ?? [];
    if (!Array.isArray(this.ads)) throw new Error("ads: expected a list of ids.");
    if (this.ads.length && this.candidates.length) throw new Error("Give ads or candidates, not both.");
    this.others = others;
    this.chosen = chosen < this.choices.length ? chosen : 0;
    this.row = joined(this.features, this.candidates[this.chosen] ?? {});
    this.ad = this.ads[this.chosen];
  }

  /** `text` is a whole body, only its features, or CSV. */
  static read(text, chosen) {
    if (!text.trim()) return new Body({});
    if (!/^\s*[[{]/.test(text)) {
      const rows = readCsv(text);
      return new Body(rows.length > 1 ? { candidates: rows } : { features: rows[0] }, chosen);
    }
    let json;
    try {
      json = readJson(text.trim());
    } catch (error) {
      throw new Error(`This is not valid JSON: ${error.message}`);
    }
    const hasOnlyRows = (json.candidates || json.ads) && Object.keys(json).every((key) => KEYS.includes(key));
    if (!isRow(json.features) && !hasOnlyRows) return new Body({ features: json });
    const { ad, ...body } = json; // As /explain takes it.
    return new Body(ad == null ? body : { ads: [ad], ...body }, chosen);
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

  /** With the catalog's ad of this id in place of the chosen one. An empty id takes a lone ad away. */
  withAd(id, adFields) {
    const ads = this.ads.length > 1 ? this.ads.with(this.chosen, id) : id ? [id] : [];
    return this.#with({ features: this.context(adFields), candidates: [], ads });
  }

  /** With an ad's fields written out, so that they can be changed. */
  withAdFields(fields) {
    return this.#with({ features: { ...this.row, ...fields }, ads: [] });
  }

  #with(changes) {
    const { features, candidates, ads } = this;
    return new Body({ features, candidates, ads, ...this.others, ...changes }, this.chosen);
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
