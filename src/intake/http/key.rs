//! The headers by which a retry can be recognised.

use hyper::StatusCode;

use super::headers::Headers;
use super::refusal::Refusal;
use crate::event::{Fingerprint, KeyId, KeyRule};

const KEY_HEADER: &str = "idempotency-key";
const MAX_KEY_CHARS: usize = 255;
/// PHP's SDK has the second.
const INVOCATION_HEADERS: [&str; 2] = ["amz-sdk-invocation-id", "aws-sdk-invocation-id"];
const ATTEMPT_HEADER: &str = "amz-sdk-request";

/// The request's `Idempotency-Key`, if it has one.
pub fn of_request(headers: Headers<'_>) -> Result<Option<(KeyId, KeyRule)>, Refusal> {
    let invalid = |cause| Refusal::new(StatusCode::BAD_REQUEST, "invalid_key", format!("the Idempotency-Key {cause}"));
    let mut values = headers.get_all(KEY_HEADER);
    let Some(value) = values.next() else { return Ok(None) };
    if values.any(|other| other != value) {
        return Err(invalid("is given twice, with different values"));
    }
    let text = headers.text(KEY_HEADER).ok_or_else(|| invalid("must be printable ASCII"))?;
    let key = match text.strip_prefix('"') {
        Some(quoted) => unquote(quoted).ok_or_else(|| invalid("has unbalanced quotes"))?.into(),
        None => std::borrow::Cow::Borrowed(text),
    };
    if !(1..=MAX_KEY_CHARS).contains(&key.len()) {
        return Err(invalid("must have 1 to 255 characters"));
    }
    Ok(Some((Fingerprint::id_of("key", key.as_bytes()), KeyRule::RefuseOtherBody)))
}

/// The same, or else the id that an SDK keeps through the attempts of one call.
pub fn of_sdk_call(headers: Headers<'_>) -> Result<Option<(KeyId, KeyRule)>, Refusal> {
    if let Some(key) = of_request(headers)? {
        return Ok(Some(key));
    }
    let id = INVOCATION_HEADERS.iter().find_map(|name| headers.get(name)).filter(|id| !id.is_empty());
    // Ids are only random numbers, which copies of one snapshot or one forked process may share.
    let attempt = headers.text(ATTEMPT_HEADER).unwrap_or_default();
    let is_first = attempt.split(';').any(|part| part.trim() == "attempt=1");
    let rule = if is_first { KeyRule::AlwaysStore } else { KeyRule::StoreOtherBody };
    Ok(id.map(|id| (Fingerprint::id_of("sdk", id), rule)))
}

/// A string as in RFC 8941, from behind its opening quote.
fn unquote(quoted: &str) -> Option<String> {
    let (mut key, mut letters) = (String::new(), quoted.chars());
    loop {
        match letters.next()? {
            '"' => return letters.next().is_none().then_some(key),
            '\\' => key.push(letters.next()?),
            letter => key.push(letter),
        }
    }
}
