import { svg } from "./dom.js";

const PATHS = {
  overview: "M4 20V11M10 20V4M16 20v-6M21 20H3",
  events: "M13 3 5 14h6l-1 7 8-11h-6z",
  rejections: "M12 3 5 6v6c0 4 3 7 7 9 4-2 7-5 7-9V6zM9.500 9.500l5 5m0-5-5 5",
  sources: "M3 12h11m-4-4 4 4-4 4M14 4h5a1 1 0 0 1 1 1v14a1 1 0 0 1-1 1h-5",
  endpoints: "M21 3 3 10l7 4 4 7zM10 14 21 3",
  "dead-letters": "M3 13l3-8h12l3 8v6H3zM3 13h5l1.500 3h5l1.500-3h5",
  replays: "M4 12a8 8 0 1 0 2.500-5.800L4 8.500M4 4v4.500h4.500",
  catalog: "M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4zM14 14h6v6h-6z",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM16 16l5 5",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  theme: "M20 14A8 8 0 0 1 10 4a8.300 8.300 0 1 0 10 10z",
  notice: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 8v5m0 3v.100",
  live: "M3 12h4l3-7 4 14 3-7h4",
  plus: "M12 5v14M5 12h14",
};

export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
