//! `tls_cert` and `tls_key`, in the section of any listener.

use hook_serve::tls::Files;

use super::{parse, section::Section};

/// The files are not read here, since a role that shares the settings may not have them.
pub(super) fn read(section: &mut Section<'_>) -> Option<Files> {
    let certificate = section.optional(
        "tls_cert",
        parse::path,
        "A PEM file with the certificate and then its intermediates. Turns TLS on, and is read again on SIGHUP.",
    );
    let key = section.optional(
        "tls_key",
        parse::path,
        "A PEM file with the certificate's key.",
    );
    if certificate.is_some() != key.is_some() {
        let given = if key.is_some() { "tls_key" } else { "tls_cert" };
        section.mistake(given, "set both tls_cert and tls_key, or neither");
    }
    Some(Files {
        certificate: certificate?,
        key: key?,
    })
}
