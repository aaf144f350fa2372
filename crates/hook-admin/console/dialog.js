// Modal forms. The browser keeps the focus inside, and Escape closes.

import { fill, h } from "./dom.js";
import { notice } from "./widgets.js";

/** `submit` gets the fields by name; what it throws is shown, and the form stays open. */
export function ask({ title, body, confirm, submit }) {
  const problem = h("div.stack", { role: "alert" });
  const proceed = submit && h("button.primary", confirm);
  const onsubmit = async (event) => {
    event.preventDefault();
    proceed.disabled = true;
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
      dialog.close();
    } catch (error) {
      fill(problem, notice("bad", error.message));
    }
    proceed.disabled = false;
  };
  const close = h("button", { type: "button", onclick: () => dialog.close() }, submit ? "Cancel" : "Close");
  const form = h("form.stack", { onsubmit }, h("h2", title), body, problem, h("footer.row", close, proceed));
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
  return { form, proceed };
}
