// A list that the API gives a page at a time.

import { get } from "./api.js";
import { h, redrawing } from "./dom.js";
import { button, table } from "./widgets.js";

/** `refresh` reloads the first page, unless the user has asked for older ones. */
export function paged(url, query, columns, nothing) {
  const element = h("section.card");
  let isExtended = false;
  const show = redrawing(element, ({ items, next }) => {
    const older = async () => {
      const page = await get(url, { ...query, cursor: next });
      isExtended = true;
      show({ items: [...items, ...page.items], next: page.next });
    };
    const more = next && button("", items.length ? "Show older" : "Nothing so far. Search further back", older);
    return [items.length ? table(columns, items) : !next && nothing(), h("div.more", more)];
  });
  const refresh = async () => {
    const page = !isExtended && (await get(url, query));
    if (!isExtended) show(page);
  };
  return { element, refresh };
}
