//! HubSpot signs its URL with some of the escapes undone.

use super::quirk::Quirk;

pub struct HubSpot;

impl Quirk for HubSpot {
    const NAME: &str = "hubspot";
    const DEFINITION: &str = include_str!("../../definitions/hubspot.toml");

    fn signed_url(url: &dyn Fn() -> String) -> Option<String> {
        let unescape = |url: String, byte: &u8| {
            url.replace(&format!("%{byte:02X}"), &char::from(*byte).to_string())
        };
        let url = url();
        Some(if url.contains('%') {
            b":/?@!$'()*,;".iter().fold(url, unescape)
        } else {
            url
        })
    }
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn passes_its_vectors() {
        crate::testing::check_vectors("hubspot").await;
    }
}
