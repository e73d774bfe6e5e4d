// Requests to the service. An error's message says what went wrong, in words for the page.

const LONGEST_LOOK_MS = 20e3;

async function request(what, query, options, ifSilent) {
  const url = new URL(`api/${what}`, location.origin + location.pathname);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  let response, text;
  try {
    response = await fetch(url, options);
    text = await response.text();
  } catch {
    throw new Error(ifSilent);
  }
  if (response.ok) return JSON.parse(text);
  const { status } = response;
  // A proxy in front of the service answers these, with a page of its own.
  if (status === 502 || status === 504) throw new Error(ifSilent);
  const cause = status === 401 ? "Your login is not accepted. Reload the page to log in again." : text.trim();
  throw Object.assign(new Error(cause), { status });
}

export const look = (what, query) =>
  request(what, query, { signal: AbortSignal.timeout(LONGEST_LOOK_MS) }, "The service is not answering.");

export const change = (action, fields) =>
  request(
    action,
    {},
    { method: "POST", body: JSON.stringify(fields) },
    "The service did not answer, so this may or may not have been done.",
  );
