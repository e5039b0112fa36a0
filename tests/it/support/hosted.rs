//! A registry in memory, which behaves as hosted ones are reported to, one quirk at a time.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::json;
use url::{Url, form_urlencoded};

use super::sha256;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Quirk {
    #[default]
    None,
    /// It refuses a chunk of over 4 MiB.
    SmallChunks,
    /// It refuses a second chunk.
    OneChunk,
    /// Each chunk but the last must have 17 MiB.
    LargeChunks,
    /// A repository cannot be read until a token to push to it has been asked for.
    CreatedByPush,
    /// Its token server takes the identity token `REFRESH`, and no password.
    IdentityToken,
    /// Its token server is down at first.
    SlowTokens,
    /// It refuses every manifest.
    Picky,
    /// Each page of a list points to another.
    EndlessPages,
    NoRanges,
    /// It spoils this many more long parts of an image.
    Tampers(u32),
    /// It cuts this many more of them short.
    Cuts(u32),
}

#[derive(Default)]
pub struct State {
    pub quirk: Quirk,
    /// The bytes of all blobs and ranges that it has sent.
    pub served: usize,
    /// The size of each request that has carried a part of a blob.
    pub received: Vec<usize>,
    /// Blobs by their digests, and manifests by their paths.
    stored: HashMap<String, Vec<u8>>,
    uploads: Vec<Vec<Vec<u8>>>,
    tokens_asked: u32,
    may_read: bool,
}

pub struct Hosted {
    pub address: String,
    state: Arc<Mutex<State>>,
}

struct Request {
    method: String,
    url: Url,
    headers: BTreeMap<String, String>,
    body: Vec<u8>,
}

struct Reply {
    status: u16,
    header: String,
    body: Vec<u8>,
    is_cut: bool,
}

fn reply(status: u16, header: impl Into<String>, body: impl Into<Vec<u8>>) -> Reply {
    Reply {
        status,
        header: header.into(),
        body: body.into(),
        is_cut: false,
    }
}

fn refusal(status: u16, message: &str) -> Reply {
    let errors = json!({ "errors": [{ "code": "DENIED", "message": message }] });
    reply(status, "", errors.to_string())
}

impl Hosted {
    /// Its login is `me:secret`.
    pub fn start(quirk: Quirk) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hosted = Self {
            address: listener.local_addr().unwrap().to_string(),
            state: Arc::default(),
        };
        hosted.state().quirk = quirk;
        let state = Arc::clone(&hosted.state);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                serve(stream, &state);
            }
        });
        hosted
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(stream.try_clone().ok()?);
    // The client first tries TLS, whose greeting starts with no letter.
    reader
        .fill_buf()
        .ok()?
        .first()?
        .is_ascii_uppercase()
        .then_some(())?;
    let lines = (&mut reader).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let (method, target) = head[0].rsplit_once(' ')?.0.split_once(' ')?;
    let fields = head[1..].iter().filter_map(|line| line.split_once(": "));
    let headers =
        BTreeMap::from_iter(fields.map(|(key, value)| (key.to_lowercase(), value.to_owned())));
    let mut body = vec![
        0;
        headers
            .get("content-length")
            .map_or(0, |it| it.parse().unwrap())
    ];
    reader.read_exact(&mut body).ok()?;
    let request = Request {
        method: method.to_owned(),
        url: Url::parse(&format!("http://{}{target}", headers["host"])).unwrap(),
        headers,
        body,
    };

    let Reply {
        status,
        header,
        mut body,
        is_cut,
    } = state.lock().unwrap().answer(request);
    let header = format!(
        "Content-Length: {}\r\nConnection: close\r\n{header}",
        body.len()
    );
    write!(
        stream,
        "HTTP/1.1 {status} Status\r\n{}\r\n\r\n",
        header.trim_end()
    )
    .ok()?;
    if method == "HEAD" {
        body.clear();
    } else if is_cut {
        body.truncate(body.len() / 2);
    }
    stream.write_all(&body).ok()
}

impl State {
    fn answer(&mut self, request: Request) -> Reply {
        let path = request.url.path().to_owned();
        if path == "/token" {
            return self.token(&request);
        }
        let is_reading = matches!(request.method.as_str(), "GET" | "HEAD");
        let token = request
            .headers
            .get("authorization")
            .cloned()
            .unwrap_or_default();
        if !token.contains(if is_reading { "pull" } else { "push" }) {
            let realm = request.url.join("/token").unwrap();
            let scope = if is_reading { "pull" } else { "push,pull" };
            // The first challenge is of another kind, and `service` has no quotes.
            let challenge = format!(
                "WWW-Authenticate: Other x=1, Bearer realm=\"{realm}\",service=hosted,\
                 scope=\"repository:env:{scope}\""
            );
            return Reply {
                header: challenge,
                ..refusal(401, "no access")
            };
        }

        match (request.method.as_str(), path.rsplit_once('/').unwrap()) {
            (_, (dir, upload)) if dir.ends_with("/uploads") => {
                self.upload(upload.parse().ok(), request)
            }
            ("PUT", _) if self.quirk == Quirk::Picky => {
                refusal(400, "that artifactType is not on our list")
            }
            ("PUT", _) => {
                self.stored.insert(path, request.body);
                reply(201, "", "")
            }
            (_, (_, "list" | "_catalog")) => {
                let next = format!("Link: <{path}?last={}>; rel=\"next\"", fastrand::u64(..));
                let link = Some(next).filter(|_| self.quirk == Quirk::EndlessPages);
                reply(
                    200,
                    link.unwrap_or_default(),
                    r#"{"tags": ["1"], "repositories": ["env"]}"#,
                )
            }
            (_, (dir, digest)) if dir.ends_with("/blobs") => self.blob(digest, &request),
            _ => match self.stored.get(&path) {
                Some(manifest) => reply(200, "", manifest.clone()),
                None => refusal(404, "no such manifest"),
            },
        }
    }

    fn token(&mut self, request: &Request) -> Reply {
        self.tokens_asked += 1;
        if self.quirk == Quirk::SlowTokens && self.tokens_asked == 1 {
            return refusal(503, "try later");
        }
        let pairs = request
            .url
            .query_pairs()
            .chain(form_urlencoded::parse(&request.body));
        let fields = HashMap::<_, _>::from_iter(pairs);
        let is_known = match self.quirk {
            Quirk::IdentityToken => fields
                .get("refresh_token")
                .is_some_and(|it| it == "REFRESH"),
            _ => request
                .headers
                .get("authorization")
                .is_some_and(|it| it == "Basic bWU6c2VjcmV0"),
        };
        if !is_known || fields["service"] != "hosted" {
            return refusal(401, "your account has expired");
        }
        self.may_read |= self.quirk != Quirk::CreatedByPush || fields["scope"].contains("push");
        let token = if self.may_read {
            &*fields["scope"]
        } else {
            "nothing"
        };
        reply(200, "", json!({ "access_token": token }).to_string())
    }

    fn upload(&mut self, number: Option<usize>, request: Request) -> Reply {
        let location = |number| format!("Location: /v2/env/blobs/uploads/{number}\r\n");
        let Some(number) = number else {
            self.uploads.push(Vec::new());
            let mut header = location(self.uploads.len() - 1);
            if self.quirk == Quirk::LargeChunks {
                header += &format!("OCI-Chunk-Min-Length: {}", 17 << 20);
            }
            return reply(202, header, "");
        };
        let chunks = &mut self.uploads[number];
        let is_chunk = request.method == "PATCH";
        match self.quirk {
            Quirk::SmallChunks if is_chunk && request.body.len() > 4 << 20 => {
                return refusal(416, "too large");
            }
            Quirk::OneChunk if is_chunk && !chunks.is_empty() => return reply(405, "", ""),
            Quirk::LargeChunks if is_chunk && chunks.iter().any(|it| it.len() < 17 << 20) => {
                return refusal(400, "too small");
            }
            _ => {}
        }
        self.received.push(request.body.len());
        chunks.push(request.body);
        if is_chunk {
            return reply(202, location(number), "");
        }
        let blob = std::mem::take(chunks).concat();
        let digest = format!("sha256:{}", sha256(&blob));
        assert!(request.url.query_pairs().any(|(_, value)| value == digest));
        self.stored.insert(digest, blob);
        reply(201, "", "")
    }

    fn blob(&mut self, digest: &str, request: &Request) -> Reply {
        let Some(blob) = self.stored.get(digest) else {
            return refusal(404, "no such blob");
        };
        let range = request
            .headers
            .get("range")
            .filter(|_| self.quirk != Quirk::NoRanges);
        let mut reply = match range.and_then(|it| it.strip_prefix("bytes=")?.split_once('-')) {
            None => reply(200, "", blob.clone()),
            Some((first, last)) => {
                let first: usize = first.parse().unwrap();
                let last = last.parse().unwrap_or(blob.len() - 1);
                let header = format!("Content-Range: bytes {first}-{last}/{}", blob.len());
                reply(206, header, &blob[first..=last])
            }
        };
        if blob.len() > 100_000 && reply.body.len() > 1000 {
            match &mut self.quirk {
                Quirk::Tampers(times @ 1..) => {
                    *times -= 1;
                    reply.body[500] ^= 1;
                }
                Quirk::Cuts(times @ 1..) => {
                    *times -= 1;
                    reply.is_cut = true;
                }
                _ => {}
            }
        }
        self.served += reply.body.len();
        reply
    }
}
