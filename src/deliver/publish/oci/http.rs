//! Requests and responses as plain data, so that a request can be sent again.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::Value;
use url::Url;

use crate::base::secrets::redact;

/// How much of a file is in memory while it is being sent.
const READ_BYTES: u64 = 256 << 10;
/// How much of a registry's explanation goes into a message.
const EXPLANATION_CHARS: usize = 400;

pub struct HttpRequest<'a> {
    pub method: Method,
    pub url: Url,
    pub headers: Vec<(&'static str, String)>,
    pub body: Body,
    /// Is told from time to time how much of a file has been sent.
    pub on_progress: Option<&'a dyn Fn(u64)>,
}

#[derive(Clone)]
pub enum Body {
    Bytes(Vec<u8>),
    File(Arc<File>, Range<u64>),
}

impl Body {
    pub fn len(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File(_, range) => range.end - range.start,
        }
    }

    pub(super) fn part(&self, part: Range<u64>) -> Self {
        match self {
            Self::Bytes(bytes) => {
                Self::Bytes(bytes[part.start as usize..part.end as usize].to_vec())
            }
            Self::File(file, range) => Self::File(
                file.clone(),
                range.start + part.start..range.start + part.end,
            ),
        }
    }

    /// A file is read as the connection takes it, and `sent` counts its bytes.
    pub(super) fn to_stream(&self, sent: Arc<AtomicU64>) -> reqwest::Body {
        let (file, range) = match self.clone() {
            Self::Bytes(bytes) => return bytes.into(),
            Self::File(file, range) => (file, range),
        };
        let end = range.end;
        let parts = range.step_by(READ_BYTES as usize).map(move |start| {
            let mut bytes = vec![0; READ_BYTES.min(end - start) as usize];
            file.read_exact_at(&mut bytes, start)?;
            sent.fetch_add(bytes.len() as u64, Ordering::Relaxed);
            io::Result::Ok(bytes)
        });
        reqwest::Body::wrap_stream(futures_util::stream::iter(parts))
    }
}

impl HttpRequest<'_> {
    pub fn new(method: Method, url: Url) -> Self {
        Self {
            method,
            url,
            headers: Vec::new(),
            body: Body::Bytes(Vec::new()),
            on_progress: None,
        }
    }

    pub fn get(url: Url) -> Self {
        Self::new(Method::GET, url)
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn body(self, media_type: &str, body: Body) -> Self {
        Self { body, ..self }.header("content-type", media_type)
    }
}

/// What a request carries. It has no `Debug`, so that it cannot get into a message.
#[derive(Clone)]
pub enum Authorization {
    None,
    Basic(String, String),
    Bearer(String),
}

impl Authorization {
    pub fn add_to(&self, builder: RequestBuilder) -> RequestBuilder {
        match self {
            Self::None => builder,
            Self::Basic(user, password) => builder.basic_auth(user, Some(password)),
            Self::Bearer(token) => builder.bearer_auth(token),
        }
    }
}

pub struct HttpResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Empty if the body was streamed elsewhere.
    pub body: Vec<u8>,
}

impl HttpResponse {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body as JSON, or `null` if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The status, followed by what the server says about it.
    pub fn summary(&self) -> String {
        match self.explanation() {
            Some(explanation) => format!("{}: {explanation}", self.status),
            None => self.status.to_string(),
        }
    }

    /// The errors of the distribution protocol, or else those of OAuth, or else plain text.
    pub fn explanation(&self) -> Option<String> {
        let json = self.json();
        let errors = json["errors"].as_array().into_iter().flatten();
        let fields = errors.flat_map(|error| {
            let message = error["message"].as_str().filter(|text| !text.is_empty());
            [message.or(error["code"].as_str()), error["detail"].as_str()]
        });
        let others = ["error", "error_description", "details", "message"];
        let fields = fields.chain(others.map(|key| json[key].as_str()));
        let mut text = Vec::from_iter(fields.flatten()).join("; ");

        // A proxy's page of HTML says no more than its status does.
        if json.is_null() && !self.body.trim_ascii_start().starts_with(b"<") {
            text = String::from_utf8_lossy(&self.body).into_owned();
        }
        let text = redact(&Vec::from_iter(text.split_whitespace()).join(" "));
        (!text.is_empty()).then(|| text.chars().take(EXPLANATION_CHARS).collect())
    }
}
