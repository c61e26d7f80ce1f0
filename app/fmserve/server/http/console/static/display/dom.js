// Building and updating elements. A string always becomes a text node, never markup.

export const byId = (id) => document.getElementById(id);

/** `shape` is a tag with optional classes, as in "td.number". A child that is false or absent is left out. */
export function element(shape, ...children) {
  const [tag, ...classes] = shape.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  node.append(...children.flat().filter(Boolean));
  return node;
}

export const withProperties = Object.assign;

/** Through the style object, since the page's policy forbids style attributes. */
export function styled(node, styles) {
  Object.assign(node.style, styles);
  return node;
}

/** Text that has not changed is left alone, so that it stays selected and is not read aloud again. */
export function setTexts(textsById) {
  for (const [id, text] of Object.entries(textsById)) {
    if (byId(id).textContent !== text) byId(id).textContent = text;
  }
}

/** Likewise for each child, and for all that is in it. */
export function setChildren(parent, children) {
  keepingFocus(parent, () => updateChildren(parent, children.filter(Boolean)));
}

function updateChildren(parent, wanted) {
  const old = [...parent.childNodes];
  wanted.forEach((node, index) => (old[index] ? update(old[index], node) : parent.append(node)));
  for (const node of old.slice(wanted.length)) node.remove();
}

/** A button is kept or replaced whole, since what it does goes with its text and its value. */
function update(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  if (old.nodeName === "BUTTON" || !old.cloneNode().isEqualNode(wanted.cloneNode())) old.replaceWith(wanted);
  else updateChildren(old, [...wanted.childNodes]);
}

/** If `change` removes what has the focus, that goes to the equal button in `parent`, or else to the card. */
export function keepingFocus(parent, change) {
  const focused = parent.contains(document.activeElement) && document.activeElement;
  change();
  if (!focused || focused.isConnected) return;
  const equal = [...parent.querySelectorAll("button")].find((button) => button.isEqualNode(focused));
  (equal ?? withProperties(parent.closest(".card, main"), { tabIndex: -1 })).focus({ preventScroll: true });
}

export function onClick(button, act) {
  button.type = "button";
  button.addEventListener("click", act);
  return button;
}

export function onSubmit(form, act) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}

export const rowHeading = (...children) => withProperties(element("th", ...children), { scope: "row" });

/** `headings` maps each column's title to its classes. */
export function table(className, headings, ...bodies) {
  const cells = Object.entries(headings).map(([title, classes]) => element(`th${classes}`, title));
  return element(`table.${className}`, element("thead", element("tr", cells)), bodies);
}
