//! Telegram names an update's type by the field that holds it.

use super::quirk::Quirk;
use crate::Payload;

pub struct Telegram;

impl Quirk for Telegram {
    const NAME: &str = "telegram";
    const DEFINITION: &str = include_str!("../../definitions/telegram.toml");

    fn event_type(payload: &Payload) -> Option<String> {
        let mut names = payload.json().members().into_iter().map(|(name, _)| name);
        names.find(|name| name != "update_id").map(String::from)
    }
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn passes_its_vectors() {
        crate::testing::check_vectors("telegram").await;
    }
}
