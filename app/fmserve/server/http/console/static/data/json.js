// JSON whose numbers keep their own digits: an id of twenty would otherwise be rounded into another category.

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

class Digits {
  constructor(text) {
    this.text = text;
  }
}

export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Digits);

export function readJson(text) {
  JSON.parse(text); // For its message, which names a place in the text as it was typed.
  // Numbers and strings all become strings, and a first letter tells them apart.
  const tagged = text.replace(STRING_OR_NUMBER, (token) => (token[0] === '"' ? `"s${token.slice(1)}` : `"n${token}"`));
  return JSON.parse(tagged, (_, value) => {
    if (typeof value === "string") return value[0] === "n" ? new Digits(value.slice(1)) : value.slice(1);
    if (!isObject(value)) return value;
    return Object.fromEntries(Object.entries(value).map(([key, inner]) => [key.slice(1), inner]));
  });
}

/** Objects get a line for each key, down to `levels` deep. A key whose value is undefined is left out. */
export function writeJson(value, levels = 0, indent = "\n") {
  if (value instanceof Digits) return value.text;
  if (Array.isArray(value)) return `[${value.map((item) => writeJson(item)).join(", ")}]`;
  if (!isObject(value)) return JSON.stringify(value);
  const inner = `${indent}  `;
  const members = Object.entries(value)
    .filter(([, member]) => member !== undefined)
    .map(([key, member]) => `${JSON.stringify(key)}: ${writeJson(member, levels - 1, inner)}`);
  return levels > 0 && members.length ? `{${inner}${members.join(`,${inner}`)}${indent}}` : `{${members.join(", ")}}`;
}

/** A field's value as an input shows it. */
export const valueText = (value) => (typeof value === "string" ? value : value == null ? "" : writeJson(value));

/** The reverse: text is one value, unless it is a whole JSON list. */
export function readValue(text) {
  try {
    return text.startsWith("[") ? readJson(text) : text;
  } catch {
    return text;
  }
}
