//! An HTTP server on loopback, which serves a directory or stands before another server, and
//! misbehaves when told to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::Engine;

#[derive(Clone)]
pub enum Source {
    /// With a login, as `user:password`, other requests get 401. `/moved/X` redirects to `/X`.
    Directory(PathBuf, Option<&'static str>),
    /// Like a directory, but it answers 403 for an absent file, as object storage does.
    Bucket(PathBuf),
    /// Sends each request on to its path below this URL.
    Redirect(String),
    Server(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The connection ends in the middle of the body.
    Cut,
    /// Nothing more comes after half of the body.
    Stall,
    /// 429, with this `Retry-After`.
    Throttle(u64),
    Corrupt,
    Endless,
}

/// A fault, the text in the request line that it strikes, and how many more times.
type Plan = Mutex<Option<(Fault, String, u32)>>;

/// The head of each request, and when it came.
type Log = Mutex<Vec<(String, Instant)>>;

pub struct Server {
    /// `127.0.0.1:PORT`.
    pub address: String,
    plan: Arc<Plan>,
    log: Arc<Log>,
}

pub fn serve(root: PathBuf, login: Option<&'static str>) -> String {
    Server::start(Source::Directory(root, login)).address
}

impl Server {
    pub fn start(source: Source) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            address: listener.local_addr().unwrap().to_string(),
            plan: Arc::default(),
            log: Arc::default(),
        };
        let plan = Arc::clone(&server.plan);
        let log = Arc::clone(&server.log);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let source = source.clone();
                let plan = Arc::clone(&plan);
                let log = Arc::clone(&log);
                std::thread::spawn(move || answer(stream, &source, &plan, &log));
            }
        });
        server
    }

    pub fn misbehave(&self, fault: Fault, request: &str, times: u32) {
        *self.plan.lock().unwrap() = Some((fault, request.to_owned(), times));
    }

    /// How many requests have had this text in their heads.
    pub fn count(&self, text: &str) -> usize {
        let log = self.log.lock().unwrap();
        log.iter().filter(|(head, _)| head.contains(text)).count()
    }

    /// The time between the last two requests that hold this text.
    pub fn pause_before(&self, request: &str) -> Duration {
        let log = self.log.lock().unwrap();
        let mut newest_first = log.iter().rev().filter(|(line, _)| line.contains(request));
        let (_, last) = newest_first.next().unwrap();
        let (_, previous) = newest_first.next().unwrap();
        *last - *previous
    }

    /// Ends the fault, and returns how many more times it would have struck.
    pub fn behave(&self) -> u32 {
        self.plan
            .lock()
            .unwrap()
            .take()
            .map_or(0, |(_, _, times)| times)
    }
}

fn answer(mut stream: TcpStream, source: &Source, plan: &Plan, log: &Log) -> Option<()> {
    let mut reader = BufReader::new(stream.try_clone().ok()?);
    let head: Vec<_> = (&mut reader)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    head.first()?;
    log.lock().unwrap().push((head.join("\n"), Instant::now()));
    let (mut reply, mut body) = match source {
        Source::Directory(root, login) => from_directory(&head, root, *login)?,
        Source::Bucket(root) => {
            let (reply, body) = from_directory(&head, root, None)?;
            (reply.replace("404 Not Found", "403 Forbidden"), body)
        }
        Source::Redirect(base) => {
            let path = head.first()?.split(' ').nth(1)?;
            let location = format!("Location: {base}{path}");
            (head_of("302 Found", 0, &location), Vec::new())
        }
        Source::Server(address) => from_server(&head, reader, address)?,
    };
    let fault = match &mut *plan.lock().unwrap() {
        Some((fault, request, times @ 1..))
            if head[0].contains(&**request) && reply.starts_with("HTTP/1.1 20") =>
        {
            *times -= 1;
            Some(*fault)
        }
        _ => None,
    };
    let half = body.len() / 2;
    match fault {
        Some(Fault::Cut | Fault::Stall) => body.truncate(half),
        Some(Fault::Corrupt) => {
            // Quotes spoil JSON and HTML as surely as an archive.
            let end = body.len().min(half + 40);
            body[half..end].fill(b'"');
        }
        Some(Fault::Throttle(seconds)) => {
            let header = format!("Retry-After: {seconds}");
            reply = head_of("429 Too Many Requests", 0, &header);
            body.clear();
        }
        Some(Fault::Endless) => reply = "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n".to_owned(),
        None => {}
    }
    stream.write_all(&[reply.as_bytes(), &body].concat()).ok()?;
    // Both of these last until the client hangs up.
    if fault == Some(Fault::Stall) {
        std::io::copy(&mut stream, &mut std::io::sink()).ok()?;
    } else if fault == Some(Fault::Endless) {
        std::io::copy(&mut std::io::repeat(0), &mut stream).ok()?;
    }
    Some(())
}

fn head_of(status: &str, length: usize, more: &str) -> String {
    format!("HTTP/1.1 {status}\r\n{more}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n")
}

fn from_directory(
    head: &[String],
    root: &std::path::Path,
    login: Option<&str>,
) -> Option<(String, Vec<u8>)> {
    let mut words = head.first()?.split(' ');
    let method = words.next()?;
    let path = words.next()?.split('?').next()?;
    if let Some(rest) = path.strip_prefix("/moved") {
        let location = format!("Location: {rest}");
        return Some((head_of("302 Found", 0, &location), Vec::new()));
    }
    // A directory's `index.json` is a page of a package index in its JSON form (PEP 691).
    let json_page = format!("{}index.json", path.trim_start_matches('/'));
    let (file, kind) = if !path.ends_with('/') {
        (path.to_owned(), "application/octet-stream")
    } else if root.join(&json_page).exists() {
        (json_page, "application/vnd.pypi.simple.v1+json")
    } else {
        (format!("{path}index.html"), "text/html")
    };
    let has = |text: &str| head.iter().any(|line| line.ends_with(text));
    let token = login.map(|login| base64::engine::general_purpose::STANDARD.encode(login));
    let found = std::fs::read(root.join(file.trim_start_matches('/')));
    let tag = format!(
        "\"{}\"",
        found.as_ref().map_or(0, |body| crc32fast::hash(body))
    );
    let (status, body) = match found {
        _ if token.is_some_and(|token| !has(&token)) => ("401 Unauthorized", Vec::new()),
        Ok(_) if has(&tag) => ("304 Not Modified", Vec::new()),
        Ok(body) => ("200 OK", body),
        Err(_) => ("404 Not Found", Vec::new()),
    };
    let reply = head_of(
        status,
        body.len(),
        &format!("Content-Type: {kind}\r\nETag: {tag}"),
    );
    Some((reply, if method == "HEAD" { Vec::new() } else { body }))
}

fn from_server(head: &[String], body: impl Read, address: &str) -> Option<(String, Vec<u8>)> {
    let length = head.iter().find_map(|line| {
        line.to_lowercase()
            .strip_prefix("content-length: ")?
            .parse()
            .ok()
    });
    let mut server = TcpStream::connect(address).ok()?;
    write!(server, "{}\r\nConnection: close\r\n\r\n", head.join("\r\n")).ok()?;
    std::io::copy(&mut body.take(length.unwrap_or(0)), &mut server).ok()?;
    let mut reply = Vec::new();
    server.read_to_end(&mut reply).ok()?;
    let body = reply.split_off(memchr::memmem::find(&reply, b"\r\n\r\n")? + 4);
    Some((String::from_utf8(reply).ok()?, body))
}
