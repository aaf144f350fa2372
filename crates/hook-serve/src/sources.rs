//! The built-in providers. Most are only a file in `definitions/`.

use std::borrow::Cow;

use relay_core::signatures::{Key, Verifier};

use crate::{
    HeaderMap, Payload, Registry, ValidationError, definition::Definition, header_value,
    payload_token,
};

pub mod adyen;
pub mod contentful;
mod easypost;
mod gitea;
pub mod github;
mod hubspot;
pub mod linear;
pub mod mailgun;
pub mod meta;
mod notion;
mod quirk;
pub mod stripe;
mod telegram;
pub mod twilio;
mod woocommerce;
mod zoom;

use quirk::WithQuirk;

/// Each gets a module of tests, so that `cargo test sources::<name>` selects them.
macro_rules! definitions {
    ($($module:ident = $name:literal,)*) => {
        const DEFINITIONS: &[(&str, &str)] = &[$(($name, include_str!(concat!("../definitions/", $name, ".toml")))),*];

        $(#[cfg(test)]
        mod $module {
            #[tokio::test]
            async fn passes_its_vectors() {
                crate::testing::check_vectors($name).await;
            }
        })*
    };
}

definitions! {
    airtable = "airtable",
    anthropic = "anthropic",
    asana = "asana",
    bitbucket = "bitbucket",
    box_ = "box",
    buildkite = "buildkite",
    calendly = "calendly",
    chargebee = "chargebee",
    discord = "discord",
    docusign = "docusign",
    dropbox = "dropbox",
    elevenlabs = "elevenlabs",
    gitlab = "gitlab",
    gocardless = "gocardless",
    grafana = "grafana",
    intercom = "intercom",
    jira = "jira",
    line = "line",
    okta = "okta",
    openai = "openai",
    paddle = "paddle",
    pagerduty = "pagerduty",
    polar = "polar",
    pusher = "pusher",
    razorpay = "razorpay",
    replicate = "replicate",
    sendgrid = "sendgrid",
    sentry = "sentry",
    shopify = "shopify",
    slack = "slack",
    square = "square",
    standard = "standard",
    trello = "trello",
    twitch = "twitch",
    typeform = "typeform",
    vercel = "vercel",
    workos = "workos",
    xero = "xero",
    zendesk = "zendesk",
}

pub(crate) fn register_all(registry: &mut Registry) {
    for (name, toml) in DEFINITIONS {
        registry.register(compile(name, toml));
    }
    registry.register(WithQuirk::new(easypost::EasyPost));
    registry.register(WithQuirk::new(gitea::Gitea));
    registry.register(WithQuirk::new(hubspot::HubSpot));
    registry.register(WithQuirk::new(notion::Notion));
    registry.register(WithQuirk::new(telegram::Telegram));
    registry.register(WithQuirk::new(woocommerce::WooCommerce));
    registry.register(WithQuirk::new(zoom::Zoom));
    registry.register(adyen::Adyen);
    registry.register(contentful::Contentful);
    registry.register(github::GitHub);
    registry.register(linear::Linear);
    registry.register(mailgun::Mailgun::default());
    registry.register(meta::Meta);
    registry.register(stripe::Stripe);
    registry.register(twilio::Twilio);
}

fn compile(name: &str, toml: &str) -> Definition {
    Definition::parse(name, toml).unwrap_or_else(|error| panic!("definitions/{name}.toml: {error}"))
}

/// Refuses a secret that is only the provider's prefix, as a cut-off paste leaves it.
fn prefixed_keys(secret: &str, prefix: &str) -> Result<Vec<Verifier>, String> {
    if secret.trim() == prefix {
        return Err(format!("is only the prefix {prefix}"));
    }
    Ok(vec![Key::hmac_sha256(secret.as_bytes()).into()])
}

/// The first of the fields that has a value.
fn first_token<'a>(payload: &'a Payload, paths: &[&str]) -> Option<Cow<'a, str>> {
    paths.iter().find_map(|path| payload_token(payload, path))
}

/// A header that an event cannot do without.
fn event_header<'a>(headers: &'a HeaderMap, name: &str) -> Result<&'a str, ValidationError> {
    header_value(headers, name).ok_or_else(|| ValidationError::lacks(&format!("the {name} header")))
}
