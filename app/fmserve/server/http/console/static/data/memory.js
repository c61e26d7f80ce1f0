// What outlasts a reload, or a visit to /docs. It stays in this tab, and goes with it.

// Servers behind one proxy share an origin, and differ in their path.
const keyOf = (name) => `fmserve ${location.pathname} ${name}`;

export function recall(name) {
  try {
    return JSON.parse(sessionStorage.getItem(keyOf(name)));
  } catch {
    return null; // The browser is set to store nothing.
  }
}

export function remember(name, value) {
  try {
    sessionStorage.setItem(keyOf(name), JSON.stringify(value));
  } catch {
    // Likewise, or it is full. The page works without it.
  }
}
