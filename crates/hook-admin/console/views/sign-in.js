import { setToken } from "../api.js";
import { h } from "../dom.js";
import { field, notice } from "../widgets.js";

export const brand = () => h("div.brand", h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }), "hook");

export function signIn(then, reason) {
  const secret = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "current-password" });
  const remember = h("input", { type: "checkbox" });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(secret.value.trim(), remember.checked);
    then();
  };
  const form = h(
    "form.card.stack",
    { onsubmit },
    brand(),
    reason && notice("bad", reason),
    field("Admin token", secret, "The value of HOOK_ADMIN__TOKEN. hook dev prints a link that signs you in."),
    h("label.row", remember, "Remember it in this browser"),
    h("button.primary", "Sign in"),
  );
  return h("div.gate", form);
}
