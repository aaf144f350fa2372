//! The built-in providers.

use crate::Registry;

pub mod github;
pub mod linear;
pub mod stripe;

pub(crate) fn register_all(registry: &mut Registry) {
    registry.register(github::GitHub);
    registry.register(linear::Linear);
    registry.register(stripe::Stripe);
}

/// Refuses a secret that is only the provider's prefix, as a cut-off paste leaves it.
fn prefixed_keys(secret: &str, prefix: &str) -> Result<Vec<relay_core::signatures::Key>, String> {
    if secret.trim() == prefix {
        return Err(format!("is only the prefix {prefix}"));
    }
    Ok(vec![relay_core::signatures::Key::hmac_sha256(
        secret.as_bytes(),
    )])
}
