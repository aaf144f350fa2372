//! EasyPost normalizes the secret to NFKD.

use std::borrow::Cow;

use icu_normalizer::DecomposingNormalizerBorrowed;

use super::quirk::Quirk;

pub struct EasyPost;

impl Quirk for EasyPost {
    const NAME: &str = "easypost";
    const DEFINITION: &str = include_str!("../../definitions/easypost.toml");

    fn secret(secret: &str) -> Cow<'_, str> {
        DecomposingNormalizerBorrowed::new_nfkd().normalize(secret)
    }
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn passes_its_vectors() {
        crate::testing::check_vectors("easypost").await;
    }
}
