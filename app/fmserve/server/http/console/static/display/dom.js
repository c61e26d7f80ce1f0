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

/** Likewise for each child. */
export function setChildren(parent, children) {
  const [old, wanted] = [[...parent.children], children.filter(Boolean)];
  wanted.forEach((child, index) => {
    if (!old[index]) parent.append(child);
    else if (!child.isEqualNode(old[index])) old[index].replaceWith(child);
  });
  for (const child of old.slice(wanted.length)) child.remove();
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
