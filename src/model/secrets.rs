//! Finds the secrets in a base URL, and removes secrets from what a server sends back.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

/// A shorter value is a placeholder, such as `EMPTY`, and could occur in ordinary text.
const MIN_SECRET_BYTES: usize = 8;
const URL_RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub fn long_enough(secret: &str) -> Option<&str> {
    (secret.len() >= MIN_SECRET_BYTES).then_some(secret)
}

fn percent_decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Treats every query parameter as a secret. A short value is matched only together with its name.
pub fn query_secrets(url: &Url) -> Vec<String> {
    let mut secrets = Vec::new();
    for pair in url.query().into_iter().flat_map(|query| query.split('&')) {
        for pair in [pair.into(), percent_decode(pair), percent_decode(&pair.replace('+', " "))] {
            let value = pair.split_once('=').map_or(&*pair, |(_, value)| value);
            let named = (value.len() < pair.len() && !value.is_empty()).then_some(&*pair);
            secrets.extend(long_enough(value).or(named).map(String::from));
        }
    }
    secrets
}

/// Removes the user name and password from the URL.
pub fn take_login(url: &mut Url) -> Option<[String; 2]> {
    let login = [url.username(), url.password().unwrap_or_default()].map(percent_decode);
    url.set_username("").and(url.set_password(None)).ok()?;
    login.iter().any(|part| !part.is_empty()).then_some(login)
}

/// Replaces each secret, also where JSON or a URL has escaped it.
pub fn redact(text: &[u8], secrets: &[SecretString]) -> Vec<u8> {
    let mut text = String::from_utf8_lossy(text).into_owned();
    for secret in secrets.iter().map(SecretString::expose_secret) {
        let in_url = utf8_percent_encode(secret, URL_RESERVED).to_string();
        for spelling in [secret, &secret.replace('/', "\\/"), &in_url] {
            text = text.replace(spelling, "[key]");
        }
    }
    text.into_bytes()
}
