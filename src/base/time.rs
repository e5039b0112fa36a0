//! The clock.

/// The current time in RFC 3339 form, in UTC and to the second.
pub fn now() -> String {
    humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string()
}
