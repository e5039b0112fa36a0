//! Decides which of an imported file's environment variables can go in a manifest.

use super::notes::Notes;
use crate::base::secrets::holds_credentials;
use crate::model::manifest::is_variable_name;

/// A variable whose name ends in one of these holds a secret.
const SECRET_ENDINGS: [&str; 8] = [
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "APIKEY",
    "API_KEY",
    "ACCESS_KEY",
    "SECRET_KEY",
];

/// The value as a manifest writes it, or `None` if the variable has to be left out.
pub fn convert(name: &str, value: &str, notes: &mut Notes) -> Option<String> {
    let value = value
        .replace("${CONDA_PREFIX}", "{prefix}")
        .replace("$CONDA_PREFIX/", "{prefix}/");
    let value = match value.strip_suffix("$CONDA_PREFIX") {
        Some(start) => format!("{start}{{prefix}}"),
        None => value,
    };

    let upper = name.to_uppercase();
    let is_secret = SECRET_ENDINGS.iter().any(|end| upper.ends_with(end));
    let reason = if is_secret || holds_credentials(&value) {
        "a secret would be copied into the image, so set it in your job"
    } else if !is_variable_name(name) {
        "a shell cannot set a variable of that name"
    } else if value.contains('$') {
        "a value in a manifest cannot use other variables, so set it in your job"
    } else {
        return Some(value);
    };
    notes.group("left out the variable", name, reason);
    None
}
