// Which of the served versions the page is about: a model's name and, in a trial, a side.

import { byId, setChildren } from "../display/dom.js";
import { recall, remember } from "../data/memory.js";

const picker = byId("choice");
let wanted = recall("choice") ?? { name: "default", side: "live" };
let served = [];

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

export function onChoice(act) {
  picker.addEventListener("change", () => {
    want(served[picker.selectedIndex]);
    act();
  });
}
