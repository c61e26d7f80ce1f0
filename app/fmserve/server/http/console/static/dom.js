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

/** Likewise for children. Says whether they changed. */
export function setChildren(parent, children) {
  const same = (child, index) => child.isEqualNode(parent.children[index]);
  if (children.length === parent.children.length && children.every(same)) return false;
  parent.replaceChildren(...children);
  return true;
}

/** `headings` maps each column's title to its classes. */
export function table(className, headings, ...bodies) {
  const cells = Object.entries(headings).map(([title, classes]) => element(`th${classes}`, title));
  return element(`table.${className}`, element("thead", element("tr", cells)), bodies);
}
