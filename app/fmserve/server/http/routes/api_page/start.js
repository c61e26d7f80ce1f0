// The schema names the model's fields, so a server that has a token asks for it first.
// Paths are relative, so that the page works behind a proxy's path prefix.

const [notice, unlock, tokenInput] = ["notice", "unlock", "token"].map((id) => document.getElementById(id));

async function open(token) {
  // A header holds one byte for each character, and the server expects the token's UTF-8.
  const headers = token ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` } : {};
  const reply = await fetch("openapi.json", { headers }).catch(() => null);
  unlock.hidden = reply?.status !== 401;
  if (!unlock.hidden) {
    notice.textContent = token ? "The server refused that token." : "This server needs its FMSERVE_TOKEN.";
    tokenInput.focus();
  } else if (!reply?.ok) {
    notice.textContent = "The server does not answer.";
  } else {
    notice.textContent = "";
    SwaggerUIBundle({
      dom_id: "#swagger-ui",
      spec: { ...(await reply.json()), servers: [{ url: new URL(".", location).href.replace(/\/$/, "") }] },
      deepLinking: true,
      tryItOutEnabled: true,
      validatorUrl: null,
      // An admin token given under "Authorize" wins.
      requestInterceptor: (request) => ({ ...request, headers: { ...headers, ...request.headers } }),
    });
  }
}

unlock.addEventListener("submit", (event) => {
  event.preventDefault();
  open(tokenInput.value.trim());
});
open("");
