//! Turns librdkafka's account of a failed connection into its cause and remedy.

/// Words of librdkafka or OpenSSL, and what they mean. The first match counts.
const CAUSES: &[(&[&str], &str)] = &[
    (
        &["Unsupported SASL mechanism", "mechanism handshake failed"],
        "the broker does not offer this SASL mechanism; set sasl.mechanism in kafka.properties",
    ),
    (
        &["SASL authentication error"],
        "the broker refused KAFKA_SASL_USERNAME and KAFKA_SASL_PASSWORD",
    ),
    (
        &["certificate verify failed"],
        "the broker's certificate is from an unknown CA, has expired or is for another host name; a private CA goes in ssl.ca.location",
    ),
    (
        &[
            "certificate required",
            "bad certificate",
            "certificate unknown",
            "unknown ca",
        ],
        "the broker wants a client certificate that it trusts; set ssl.certificate.location and ssl.key.location",
    ),
    (
        &[
            "SSL handshake failed",
            "connecting to a PLAINTEXT broker listener",
        ],
        "the TLS handshake failed; if this port is plaintext, set security.protocol to match",
    ),
];

/// Which of them it is depends on whether the client was reading or writing at that moment.
const HANG_UP_SIGNS: [&str; 3] = ["Disconnected", "Broken pipe", "Connection reset"];

/// A broker says nothing before it hangs up, so when it did is the only clue.
const HANG_UPS: &[(&str, &str)] = &[
    (
        "in state APIVERSION_QUERY",
        "the broker hung up; if this port speaks TLS, set security.protocol to SSL or SASL_SSL",
    ),
    (
        "in state UP",
        "the broker hung up; if this port wants SASL, set KAFKA_SASL_USERNAME and KAFKA_SASL_PASSWORD",
    ),
];

/// The most telling of a client's recent complaints.
#[derive(Default)]
pub(crate) struct Complaint(Option<(usize, String)>);

impl Complaint {
    /// A refused handshake is followed by vaguer words about the closed connection.
    pub fn hear(&mut self, reason: &str) {
        let rank = CAUSES
            .iter()
            .position(|(signs, _)| signs.iter().any(|sign| reason.contains(sign)))
            .unwrap_or(CAUSES.len());
        if self.0.as_ref().is_none_or(|(best, _)| rank <= *best) {
            self.0 = Some((rank, reason.to_owned()));
        }
    }

    /// The connection works, so what was heard is past.
    pub fn forget(&mut self) {
        self.0 = None;
    }

    /// The cause, where it is certain.
    pub fn cause(&self) -> Option<&'static str> {
        Some(CAUSES.get(self.0.as_ref()?.0)?.1)
    }

    pub fn text(&self) -> Option<String> {
        let (_, whole) = self.0.as_ref()?;
        // The timings differ every time, and help nobody.
        let reason = whole.split(" (after ").next().unwrap_or(whole);
        let hung_up = HANG_UP_SIGNS.iter().any(|sign| reason.contains(sign));
        let hang_up = HANG_UPS
            .iter()
            .find(|(state, _)| hung_up && whole.contains(state));
        Some(match self.cause().or(hang_up.map(|(_, guess)| *guess)) {
            Some(cause) => format!("{cause} ({reason})"),
            None => reason.to_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hang_up_is_explained_whether_a_read_or_a_write_met_it() {
        let guesses = |reason: &str| {
            let mut complaint = Complaint::default();
            complaint.hear(&format!(
                "ssl://kafka:9093/bootstrap: {reason} (after 1ms in state UP)"
            ));
            complaint.text().unwrap().contains("wants SASL")
        };
        assert!(guesses("Disconnected: SSL connection closed by peer"));
        assert!(guesses(
            "Send failed: error:80000020:system library::Broken pipe"
        ));
        assert!(!guesses("1 request(s) timed out"));
    }
}
