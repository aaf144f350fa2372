// Every view has an address in the fragment: #/events/evt_…?q=…

export function queryOf(query = {}) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return text && `?${text}`;
}

export const link = (view, name, query) => `#/${view}${name ? `/${encodeURIComponent(name)}` : ""}${queryOf(query)}`;

export function go(address) {
  if (location.hash === address) dispatchEvent(new Event("hashchange"));
  else location.hash = address;
}

export function current() {
  const [, view, name, query] = location.hash.match(/^#?\/?([^/?]*)\/?([^?]*)(.*)$/);
  return {
    view: view || "overview",
    name: decodeURIComponent(name),
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}
