//! Tells envbuild each name that uv is about to look up.
//!
//! uv can tie a package to an index only if the project requires it directly. For the others,
//! envbuild has to act between uv's learning of a name and its asking the default index, where a
//! stranger may hold that name. So uv's first index is a server on loopback that has no packages.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Output};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::base::process::capture;
use crate::base::threads::spawn;
use crate::base::{Result, Sha256};
use crate::model::PackageName;

/// A loopback address of its own, so that exempting it from the user's proxy exempts nothing else.
const HOST: Ipv4Addr = Ipv4Addr::new(127, 0, 14, 1);

const NO_PROXY: [&str; 2] = ["NO_PROXY", "no_proxy"];

/// Bounds on a request, since any user of this machine can connect.
const REQUEST_BYTES: u64 = 16 << 10;
const REQUEST_TIME: Duration = Duration::from_secs(10);

pub struct Lookout {
    listener: TcpListener,
    address: SocketAddr,
    /// The index's path, which other users cannot guess.
    path: String,
}

impl Lookout {
    /// `secret` is anything that only this user knows.
    pub fn bind(secret: &[u8]) -> io::Result<Self> {
        let listener = TcpListener::bind((HOST, 0))?;
        Ok(Self {
            address: listener.local_addr()?,
            listener,
            path: format!("/{}/", Sha256::of(secret)),
        })
    }

    pub fn url(&self) -> String {
        format!("http://{}{}", self.address, self.path)
    }

    /// Runs uv, and calls `on_name` each time before it goes on to its next index. An error from
    /// that stops uv, and is the result.
    pub fn watch(
        &self,
        uv: &mut Command,
        mut on_name: impl FnMut(&PackageName) -> Result<()> + Send,
    ) -> Result<Output> {
        let own = NO_PROXY.iter().find_map(|name| std::env::var(name).ok());
        let hosts = format!("{HOST},{}", own.unwrap_or_default());
        uv.envs(NO_PROXY.map(|name| (name, hosts.trim_end_matches(','))));

        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let server = spawn(scope, || {
                let mut outcome = Ok(());
                let streams = self.listener.incoming();
                for stream in streams.take_while(|_| !is_done.load(Ordering::SeqCst)) {
                    let Ok(mut stream) = stream else { continue };
                    if let Some(name) = self.requested_name(&stream) {
                        outcome = outcome.and_then(|()| on_name(&name));
                    }
                    let status = if outcome.is_ok() {
                        "404 Not Found"
                    } else {
                        "400 Bad Request"
                    };
                    let reply = format!(
                        "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
                    );
                    stream.write_all(reply.as_bytes()).ok();
                }
                outcome
            })?;

            let result = capture(uv);
            is_done.store(true, Ordering::SeqCst);
            // This ends the server's wait for a connection.
            TcpStream::connect(self.address).ok();
            server.join().expect("the server does not panic")?;
            result
        })
    }

    /// Reads `GET /PATH/NAME/ HTTP/1.1`, and the headers after it.
    fn requested_name(&self, stream: &TcpStream) -> Option<PackageName> {
        stream.set_read_timeout(Some(REQUEST_TIME)).ok()?;
        let lines = BufReader::new(stream.take(REQUEST_BYTES)).lines();
        let head: Vec<_> = lines
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let path = head.first()?.split(' ').nth(1)?;
        let name = path.strip_prefix(&self.path)?.strip_suffix('/')?;
        (!name.contains('/')).then(|| PackageName::new(name))
    }
}
