// Which of the served versions the page is about: a model's name and, in a trial, a side.

import { getModel } from "../data/api.js";
import { byId, setChildren } from "../display/dom.js";
import { recall, remember } from "../data/memory.js";

const picker = byId("choice");
let wanted = recall("choice") ?? { name: "default", side: "live" };
let served = [];
let followed = ""; // All that decided where the body would go, when the page last went there.

const keyOf = ({ name, side }) => `${name} ${side}`;

/** An entry for each version that /model lists. `keys` make a request go to just that one. */
export function servedVersions(models) {
  return Object.entries(models).flatMap(([name, { version, trial }]) => {
    if (!trial) return version ? [{ name, side: "live", version, share: 1, keys: { model: name } }] : [];
    return ["live", "trial"].map((side) => ({
      name,
      side,
      share: side === "trial" ? trial.share : 1 - trial.share,
      ...trial[side],
      keys: { model: name, unit: trial[side].unit },
    }));
  });
}

/** How far a served version has learnt. That is not known of one that the store no longer asks for. */
export function learntUntil({ wanted: live, learnt_until: until, trial, stored }, version) {
  if (version === live) return until;
  return version === (stored?.trial ?? trial?.version) ? trial?.learnt_until : null;
}

/** The wanted version or, while that is not served, the nearest. It comes with the `otherSide` of its trial. */
export function followModels(models) {
  served = servedVersions(models).filter(({ keys }) => keys.unit !== null);
  const named = (name) => served.find((version) => version.name === name);
  const chosen =
    served.find((one) => keyOf(one) === keyOf(wanted)) ?? named(wanted.name) ?? named("default") ?? served[0];
  const label = ({ name, side, version, keys }) => `${name}${keys.unit ? `, ${side}` : ""}: ${version}`;
  setChildren(
    picker,
    served.map((version) => new Option(label(version), keyOf(version))),
  );
  picker.hidden = served.length < 2;
  if (!chosen) return null;
  // A trial that has ended is forgotten, so that the next one does not take the page over.
  if (chosen.name === wanted.name && chosen.side !== wanted.side) want(chosen);
  if (picker.value !== keyOf(chosen)) picker.value = keyOf(chosen);
  return { ...chosen, otherSide: served.find(({ name, side }) => name === chosen.name && side !== chosen.side) };
}

function want({ name, side }) {
  remember("choice", (wanted = { name, side }));
}

/** As if it were picked. A name that is not served changes nothing. */
export function choose(name, side = "live") {
  if (!served.some((version) => keyOf(version) === keyOf({ name, side }))) return;
  picker.value = keyOf({ name, side });
  picker.dispatchEvent(new Event("change"));
}

/** Go to the version that /predict would give a body to. Until that may be another, the user is free to leave it. */
export async function followBody({ modelName, unit }, shown) {
  const name = modelName ?? (unit ? shown.name : null);
  const { version, trial } = shown.models[name] ?? {};
  const isDealt = Boolean(unit && trial);
  const address = JSON.stringify([name, Boolean(version), isDealt && [unit, trial.counted_since, trial.share]]);
  if (address === followed) return;
  followed = address;
  if (!isDealt) return name === shown.name ? undefined : choose(name);
  const dealt = await getModel({ model: name, unit }).catch(() => null);
  if (address !== followed) return;
  if (dealt) choose(name, dealt.version === dealt.models[name]?.trial?.version ? "trial" : "live");
  else followed = "";
}

export function onChoice(act) {
  picker.addEventListener("change", () => {
    want(served[picker.selectedIndex]);
    act();
  });
}
