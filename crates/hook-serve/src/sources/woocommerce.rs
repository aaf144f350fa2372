//! WooCommerce checks a new URL with an unsigned form.

use super::quirk::Quirk;
use crate::{Reply, Request};

pub struct WooCommerce;

impl Quirk for WooCommerce {
    const NAME: &str = "woocommerce";
    const DEFINITION: &str = include_str!("../../definitions/woocommerce.toml");

    fn open_handshake(request: &Request<'_>) -> Option<Reply> {
        let id = request.body.strip_prefix(b"webhook_id=")?;
        ((1..=20).contains(&id.len()) && id.iter().all(u8::is_ascii_digit)).then(Reply::empty)
    }
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn passes_its_vectors() {
        crate::testing::check_vectors("woocommerce").await;
    }
}
