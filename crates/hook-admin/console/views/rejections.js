import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { number, words } from "../format.js";
import { paged } from "../paged.js";
import { link } from "../route.js";
import { badge, empty, heading, when } from "../widgets.js";

const SAME_SECRET =
  "Set $ to the secret that the provider shows for this webhook, then restart hook. The provider must send the event again.";
const CLOCK =
  "Check the gateway's clock. If the provider keeps the first timestamp on retries, raise the source's tolerance.";

// `$` stands for the variable of the source's secret.
const ADVICE = new Map(
  Object.entries({
    no_secret: "Set $ to the provider's secret, then restart hook.",
    missing: "Enter a secret at the provider, or it will not sign. A proxy may also be dropping the header.",
    mismatch: `The provider and hook hold different secrets. ${SAME_SECRET}`,
    undiagnosed: SAME_SECRET,
    padded_secret: "Remove the quotes or spaces around the value of $.",
    other_source: "The provider posts to the wrong source's URL, or two secrets were swapped. Check $.",
    other_url: "Set public_url to the address that the provider was given.",
    stale: CLOCK,
    future: CLOCK,
    forbidden:
      "If the address is the provider's, add it to the source's allow_ips. Behind a proxy, set serve.trusted_proxies.",
    too_large: "Raise serve.max_body.",
    bad_request: "The request is among the dead letters, where it can be ingested again once the cause is mended.",
    not_stored: "Run hook check, which tests Kafka and the spool.",
  }),
);

export async function rejections({ main, query: { source }, every }) {
  const variables = new Map((await get("sources")).map(({ name, variable }) => [name, variable]));
  const why = ({ source, cause, reason }) => {
    const [before, after] = ADVICE.get(cause)?.split("$") ?? [];
    const variable = after !== undefined && h("code", variables.get(source) ?? "the source's secret");
    return [h("p.sentence", reason), h("p.muted", before, variable, after)];
  };
  const columns = {
    Time: (rejection) => when(rejection.timestamp),
    Source: ({ source }) => h("a", { href: link("sources", source) }, source),
    Reply: ({ status, cause }) => badge(cause, `${status} ${words(cause)}`, status < 500 ? "warn" : "bad"),
    "Why, and what to do": why,
    From: ({ client }) => h("span.mono.muted", client),
    Requests: ({ similar }) => number(similar + 1),
  };
  const nothing = () =>
    empty(
      "Nothing was refused",
      "A request with a wrong signature, or one that is too large, shows up here with its cause.",
    );
  const list = paged("rejections", { source }, columns, nothing);
  fill(
    main,
    heading("Rejections", "Refused requests, from every replica. Repeats share a row, and no body is kept."),
    list.element,
  );
  await every(2000, list.refresh);
}
