//! Signs and verifies in minisign's format.
//!
//! What is signed is the published receipt. It holds the image's digest, so the signature covers
//! both the image and its test results.

use std::io::Cursor;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use minisign::{PublicKey, SecretKey, SecretKeyBox, SignatureBox};

use crate::base::fs::read_optional;
use crate::base::{Error, Result};

const PASSWORD_VARIABLE: &str = "ENVBUILD_KEY_PASSWORD";
const SECRET_KEY_BYTES: usize = 158;

/// The base64 text of a key. It is the file's last line, after a comment.
fn key_line(text: &str) -> &str {
    text.trim().lines().last().unwrap_or_default().trim()
}

/// Reads a secret key. `ask_password` is called if the key is encrypted and the environment does
/// not hold its password.
pub fn secret_key(path: &Path, ask_password: &dyn Fn() -> Option<String>) -> Result<SecretKey> {
    let unusable = |reason: &str| {
        Error::usage(format!("cannot sign with `{}`: {reason}", path.display())).hint(format!(
            "give a secret key from `minisign -G`; `{PASSWORD_VARIABLE}` may hold its password"
        ))
    };
    let text = read_optional(path)?.ok_or_else(|| unusable("there is no such file"))?;
    let encoded = key_line(&text);
    let key = decode_secret_key(encoded).ok_or_else(|| unusable("it is no secret key"))?;

    // The minisign program writes no checksum into a key that has no password. The library's
    // `into_secret_key` would refuse such a key, so it is used as it is.
    let key_derivation_algorithm = &key.to_bytes()[2..4];
    if key_derivation_algorithm == [0, 0] {
        return Ok(key);
    }

    let password = std::env::var(PASSWORD_VARIABLE)
        .ok()
        .or_else(ask_password)
        .ok_or_else(|| unusable("it needs a password"))?;
    // The library expects a comment line before the key.
    SecretKeyBox::from_string(&format!("\n{encoded}"))
        .and_then(|encrypted| encrypted.into_secret_key(Some(password)))
        .map_err(|cause| unusable("the password is wrong").caused_by(cause))
}

fn decode_secret_key(encoded: &str) -> Option<SecretKey> {
    let bytes = BASE64.decode(encoded).ok()?;
    if bytes.len() != SECRET_KEY_BYTES {
        return None;
    }
    SecretKey::from_bytes(&bytes).ok()
}

/// Returns the signature file's contents. `trusted_comment` is signed along with the receipt.
pub fn sign(key: &SecretKey, receipt: &[u8], trusted_comment: &str) -> Result<Vec<u8>> {
    let cannot_sign = |cause: minisign::PError| {
        Error::usage(format!("cannot sign: {cause}"))
            .hint("check the key")
            .caused_by(cause)
    };
    let public_key = PublicKey::from_secret_key(key).map_err(cannot_sign)?;
    let signature = minisign::sign(
        Some(&public_key),
        key,
        receipt,
        Some(trusted_comment),
        Some("signature from envbuild"),
    );
    Ok(signature.map_err(cannot_sign)?.to_bytes())
}

/// Reads a public key. `key` is either the key's file or the key itself.
pub fn public_key(key: &Path) -> Result<PublicKey> {
    let text = if key.is_file()
        && let Some(text) = read_optional(key)?
    {
        text
    } else {
        key.display().to_string()
    };
    PublicKey::from_base64(key_line(&text)).map_err(|cause| {
        Error::usage(format!("`{}` is not a public key", key.display()))
            .hint("give the `.pub` file from `minisign -G`, or its last line")
            .caused_by(cause)
    })
}

/// Fails unless `key` has signed this receipt. `what` names the image in messages.
pub fn verify(key: &PublicKey, what: &str, receipt: &[u8], signature: Option<&[u8]>) -> Result<()> {
    let refusal = |reason: &str| {
        Error::refused(format!("{what} {reason}")).hint("do not use it; ask its publisher")
    };
    let signature = signature.ok_or_else(|| refusal("is not signed"))?;
    let signature = SignatureBox::from_string(&String::from_utf8_lossy(signature))
        .map_err(|cause| refusal("has a damaged signature").caused_by(cause))?;
    if signature.keynum() != key.keynum() {
        return Err(refusal("is signed with another key"));
    }

    // The three flags are `quiet`, `output` and `allow_legacy`.
    minisign::verify(key, &signature, Cursor::new(receipt), true, false, false).map_err(|cause| {
        refusal("has a receipt that does not match its signature").caused_by(cause)
    })
}
