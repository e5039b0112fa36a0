//! Signatures in minisign's format. What is signed is the published receipt, which holds the image's digest.

use std::io::Cursor;
use std::path::Path;

use base64::Engine;
use minisign::{PublicKey, SecretKey, SecretKeyBox, SignatureBox};

use crate::base::fs::read_optional;
use crate::base::{Error, Result};

pub const PASSWORD: &str = "ENVBUILD_KEY_PASSWORD";
const SECRET_KEY_SIZE: usize = 158;

/// The last line of a key's file.
fn encoded(text: &str) -> &str {
    text.trim().lines().last().unwrap_or_default().trim()
}

/// `ask` gets the password from the user, if the key has one and the variable is not set.
pub fn secret_key(path: &Path, ask: &dyn Fn() -> Option<String>) -> Result<SecretKey> {
    let bad = |why: &str| {
        Error::usage(format!("cannot sign with `{}`: {why}", path.display())).hint(format!(
            "give a secret key from `minisign -G`; `{PASSWORD}` may hold its password"
        ))
    };
    let text = read_optional(path)?.ok_or_else(|| bad("there is no such file"))?;
    let bytes = base64::engine::general_purpose::STANDARD
        .decode(encoded(&text))
        .ok()
        .filter(|bytes| bytes.len() == SECRET_KEY_SIZE);
    // The minisign program gives a key with no password no checksum either, which the library would refuse.
    let key = bytes
        .and_then(|bytes| SecretKey::from_bytes(&bytes).ok())
        .ok_or_else(|| bad("it is no secret key"))?;
    if key.to_bytes()[2..4] == [0, 0] {
        return Ok(key);
    }
    let password = std::env::var(PASSWORD)
        .ok()
        .or_else(ask)
        .ok_or_else(|| bad("it needs a password"))?;
    let boxed = SecretKeyBox::from_string(&format!("\n{}", encoded(&text)));
    boxed
        .and_then(|boxed| boxed.into_secret_key(Some(password)))
        .map_err(|_| bad("the password is wrong"))
}

pub fn sign(key: &SecretKey, receipt: &[u8], comment: &str) -> Result<Vec<u8>> {
    let signed = PublicKey::from_secret_key(key).and_then(|public| {
        minisign::sign(
            Some(&public),
            key,
            receipt,
            Some(comment),
            Some("signature from envbuild"),
        )
    });
    signed
        .map(|signature| signature.to_bytes())
        .map_err(|cause| Error::usage(format!("cannot sign: {cause}")).hint("check the key"))
}

/// `key` is a public key's file, or the key itself.
pub fn public_key(key: &Path) -> Result<PublicKey> {
    let text = if key.is_file() {
        read_optional(key)?
    } else {
        None
    }
    .unwrap_or_else(|| key.to_string_lossy().into_owned());
    PublicKey::from_base64(encoded(&text)).map_err(|_| {
        Error::usage(format!("`{}` is not a public key", key.display()))
            .hint("give the `.pub` file from `minisign -G`, or its last line")
    })
}

/// `what` names the image in messages.
pub fn verify(key: &PublicKey, what: &str, receipt: &[u8], signature: Option<&[u8]>) -> Result<()> {
    let refuse = |why: &str| {
        Error::refused(format!("{what} {why}")).hint("do not use it; ask its publisher")
    };
    let signature = String::from_utf8_lossy(signature.ok_or_else(|| refuse("is not signed"))?);
    let signature =
        SignatureBox::from_string(&signature).map_err(|_| refuse("has a damaged signature"))?;
    if signature.keynum() != key.keynum() {
        return Err(refuse("is signed with another key"));
    }
    minisign::verify(key, &signature, Cursor::new(receipt), true, false, false)
        .map_err(|_| refuse("has a receipt that does not match its signature"))
}
