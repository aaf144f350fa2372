//! An invented carrier. It signs the body's length and then the body, which no definition can say.

use hook_serve::{
    About, Draft, HeaderMap, Payload, Request, Secrets, SourceHandler, Timestamp, ValidationError,
    payload_token, required_token,
    signatures::{Encoding, Key},
    unique_id,
};

const SIGNATURE: &str = "x-parcels-signature";

pub struct Parcels;

fn length_of(body: &[u8]) -> String {
    format!("{}:", body.len())
}

impl SourceHandler for Parcels {
    fn source_name(&self) -> &str {
        "parcels"
    }

    fn validate_request(
        &self,
        secrets: &Secrets,
        request: &Request<'_>,
    ) -> Result<(), ValidationError> {
        let signature = Encoding::Hex.decode(request.required_header(SIGNATURE)?);
        let length = length_of(request.body);
        Ok(secrets.verify(&[length.as_bytes(), request.body], signature.as_slice())?)
    }

    fn event_type(&self, _: &HeaderMap, payload: &Payload) -> Result<String, ValidationError> {
        Ok(format!("parcel.{}", required_token(payload, "status")?))
    }

    fn dedup_key(&self, _: &HeaderMap, payload: &Payload) -> Result<String, ValidationError> {
        Ok(required_token(payload, "scan_id")?.into())
    }

    fn cooldown_key(&self, payload: &Payload) -> Option<String> {
        payload_token(payload, "parcel.id").map(String::from)
    }

    // The rest is optional. It serves `hook sources` and `hook send`.

    fn about(&self) -> About {
        About {
            title: "Parcels".into(),
            secret: "the account's webhook key".into(),
            ..About::default()
        }
    }

    fn sample(&self, _: Timestamp) -> Draft {
        let id = unique_id();
        Draft::json(format!(
            r#"{{"scan_id":"{id}","status":"delivered","parcel":{{"id":7}}}}"#
        ))
    }

    fn sign(&self, secret: &str, draft: &mut Draft, _: Timestamp) -> Result<(), String> {
        let length = length_of(&draft.body);
        let signature = Key::hmac_sha256(secret.as_bytes()).sign(&[length.as_bytes(), &draft.body]);
        draft.default_header(SIGNATURE, &Encoding::Hex.encode(&signature))
    }
}
