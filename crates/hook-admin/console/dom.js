// Builds elements. A string always becomes a text node, never markup.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value !== null && value !== undefined) {
      element.setAttribute(name, value === true ? "" : value);
    }
  }
  return fill(element, children);
}

/** Replaces the children. Arrays are flattened, and what is falsy, but for 0, is left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** `h("a.button", { href }, "text")`; the attributes may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : null;
  return build(element, attributes, rest);
}

export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Redraws `element` only when the data has changed, and keeps the keyboard's place in it. */
export function redrawing(element, draw) {
  let last;
  return (data) => {
    const now = JSON.stringify(data);
    if (now === last) return;
    last = now;
    const stops = () => [...element.querySelectorAll("a, button, input")];
    const nameOf = (stop) => stop?.href ?? stop?.getAttribute("aria-label") ?? stop?.textContent;
    const focused = nameOf(stops().find((stop) => stop === document.activeElement));
    fill(element, draw(data));
    if (focused)
      stops()
        .find((stop) => nameOf(stop) === focused)
        ?.focus({ preventScroll: true });
  };
}
