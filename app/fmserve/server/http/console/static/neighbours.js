// A feature's nearest neighbours in V, and the admin token that any model but the demo needs for them.

import { Answer } from "./answer.js";
import { getSimilar } from "./api.js";
import { byId, element, table, withProperties } from "./dom.js";
import { signed } from "./format.js";

const TOP = 6;

const answer = new Answer("neighbours");
const [form, feature, among, by] = ["similar", "feature", "among", "similar-by"].map(byId);
const [unlock, tokenInput] = ["unlock", "token"].map(byId);
let token = ""; // Kept nowhere else, so it is gone with the page.
let version = null;

export function followModel(model) {
  if (model.version !== version) fitForm(model);
  version = model.version;
  if (model.factors) answer.hint("Name a feature to see those whose vectors are closest to its own.");
  else answer.hint("This model has no factors (k = 0), so its features have no neighbours.", { instead: true });
  answer.follow(model);
}

function fitForm({ factors, fields }) {
  form.hidden = by.hidden = !factors;
  unlock.hidden ||= !factors;
  among.hidden = !fields.length;
  feature.placeholder = fields.length ? "field=value" : "row number";
  const names = fields.flatMap(({ name, values }) => (values ?? []).map((value) => `${name}=${value}`));
  byId("features").replaceChildren(...names.map((name) => new Option("", name)));
  const chosen = among.value;
  const options = fields.map(({ name }) => new Option(`in ${name}`, name, false, name === chosen));
  among.replaceChildren(new Option("in any field", ""), ...options);
}

export function findNeighbours(name = feature.value) {
  feature.value = name;
  if (name) answer.ask(neighbours);
}

async function neighbours() {
  const query = { feature: feature.value, top: TOP, by: by.value, ...(among.value && { field: among.value }) };
  const reply = await getSimilar(query, token).catch(askForToken);
  const rows = reply.neighbours.map(({ feature: name, angle, dot }) => {
    const link = withProperties(element("button.plain", name), { title: name });
    link.addEventListener("click", () => {
      feature.focus();
      findNeighbours(name);
    });
    const heading = withProperties(element("th", link), { scope: "row" });
    return element("tr", heading, element("td.number", `${angle.toFixed(0)}°`), element("td.number", signed(dot)));
  });
  const found = table("features", { feature: "", angle: ".number", dot: ".number" }, element("tbody", rows));
  return { source: reply, content: [rows.length ? found : element("p.hint", "There is no other feature there.")] };
}

function askForToken(error) {
  if (error.status !== 401) throw error;
  const wasSent = token !== "";
  token = "";
  unlock.hidden = false;
  tokenInput.focus();
  if (wasSent) throw new Error("The server refused that token.");
  const request =
    "Features’ names can hold user ids, so this needs the admin token. It is kept only until you leave the page.";
  throw Object.assign(new Error(request), { tone: "info" });
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  findNeighbours();
});
unlock.addEventListener("submit", (event) => {
  event.preventDefault();
  token = tokenInput.value.trim();
  unlock.reset();
  unlock.hidden = true;
  feature.focus();
  findNeighbours();
});
for (const choice of [among, by]) choice.addEventListener("change", () => findNeighbours());
