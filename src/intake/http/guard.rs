//! Who may write: no web page, and on a guarded listener only holders of the token.

use hyper::StatusCode;
use subtle::ConstantTimeEq;

use super::headers::Headers;
use super::refusal::Refusal;

const AUTHORIZATION: &str = "authorization";

/// From a Signature Version 4 header. The signature itself is not checked.
pub struct Credential<'a> {
    pub access_key: &'a str,
    pub region: &'a str,
}

impl<'a> Credential<'a> {
    /// `Credential=KEY/DATE/REGION/SERVICE/aws4_request`, read from the right, as a token may hold slashes.
    pub fn of(headers: Headers<'a>) -> Option<Self> {
        let (_, scope) = headers.text(AUTHORIZATION)?.split_once("Credential=")?;
        let (scope, _) = scope.split_once("/aws4_request")?;
        let (scope, _service) = scope.rsplit_once('/')?;
        let (scope, region) = scope.rsplit_once('/')?;
        let (access_key, _date) = scope.rsplit_once('/')?;
        Some(Self { access_key, region })
    }
}

pub fn check_access(headers: Headers<'_>, token: Option<&str>) -> Result<(), Refusal> {
    if headers.contains("origin") {
        let message = "the request has an Origin header, and web pages must not write here";
        return Err(Refusal::new(StatusCode::FORBIDDEN, "origin_refused", message));
    }
    let Some(token) = token else { return Ok(()) };
    if offered_token(headers).is_some_and(|offered| offered.as_bytes().ct_eq(token.as_bytes()).into()) {
        return Ok(());
    }
    let message = "send the token of listen.token_file as `Authorization: Bearer TOKEN`, or as an SDK's access key id";
    Err(Refusal::new(StatusCode::UNAUTHORIZED, "unauthorized", message))
}

fn offered_token(headers: Headers<'_>) -> Option<&str> {
    match headers.text(AUTHORIZATION)?.split_once(' ')? {
        (scheme, token) if scheme.eq_ignore_ascii_case("bearer") => Some(token.trim()),
        _ => Credential::of(headers).map(|credential| credential.access_key),
    }
}
