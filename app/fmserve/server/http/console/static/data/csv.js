// A header and some rows, as they are copied from a log or a spreadsheet.

import { counted } from "../display/format.js";

const QUOTED = /"[^"]*"/g;

/** An object for each row. */
export function readCsv(text) {
  const [firstLine] = text.replace(QUOTED, "").match(/.*\S.*/) ?? [""];
  const count = (separator) => firstLine.split(separator).length;
  const separator = [",", "\t", ";", "|"].reduce((best, other) => (count(other) > count(best) ? other : best));
  const [header, ...rows] = split(text, separator).filter((cells) => cells.some((cell) => cell.trim()));
  if (!rows.length) throw new Error("Expected JSON, or a CSV header with a row under it.");
  const names = header.map((name) => name.trim());
  if (names.length === 1 && rows.some((cells) => cells.length > 1)) {
    throw new Error("Line 1 is not a header for the rows under it: it has only one cell.");
  }
  const repeated = names.find((name, index) => name && names.indexOf(name) < index);
  if (repeated) throw new Error(`The header names “${repeated}” twice.`);
  return rows.map((cells, index) => {
    if (cells.length !== names.length) {
      throw new Error(`Row ${index + 1} has ${counted(cells.length, "cell")}, and the header has ${names.length}.`);
    }
    return Object.fromEntries(names.map((name, column) => [name, cells[column]]).filter(([name]) => name));
  });
}

function split(text, separator) {
  const cell = new RegExp(`(?:"([^"]*(?:""[^"]*)*)"|(?!")([^${separator}\\r\\n]*))([${separator}]|\\r?\\n|$)`, "gy");
  const rows = [[]];
  for (const [, quoted, plain, end] of text.replace(/^\uFEFF/, "").matchAll(cell)) {
    rows.at(-1).push(plain ?? quoted.replaceAll('""', '"'));
    if (!end) return rows;
    if (end !== separator) rows.push([]);
  }
  throw new Error(`Line ${rows.length} has a quote that does not end with its cell.`);
}
