// Every view has an address, such as #/tables/jobs?state=delayed.

export function here() {
  const [path, query] = location.hash.slice("#/".length).split(/\?(.*)/s);
  const [view, name = ""] = path.split(/\/(.*)/s);
  // Unlike decodeURIComponent, this does not throw at a mistyped escape.
  const decoded = new URLSearchParams(`name=${name.replace(/[+&]/g, encodeURIComponent)}`).get("name");
  return { ...Object.fromEntries(new URLSearchParams(query)), view, name: decoded };
}

export function addressOf({ view = "", name = "", ...rest }) {
  const query = new URLSearchParams(Object.entries(rest).filter(([, value]) => value)).toString();
  return `#/${view}${name && `/${encodeURIComponent(name)}`}${query && `?${query}`}`;
}

export const addressWith = (changes) => addressOf({ ...here(), ...changes });
export const pageOf = (kind, name) => addressOf({ view: `${kind}s`, name: kind === "node" ? "" : name });
