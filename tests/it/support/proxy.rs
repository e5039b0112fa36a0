//! Stands between envbuild and a server on loopback, to cut connections or as a SOCKS proxy.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct Proxy {
    pub address: String,
    /// Bytes passed on, in both directions.
    pub passed: Arc<AtomicU64>,
}

/// Each of the first `cuts` connections that carries `limit` bytes one way is cut there.
pub fn cutting(server: &str, limit: u64, cuts: u64) -> Proxy {
    start(server, limit, cuts, |_| Ok(()))
}

/// A SOCKS5 proxy that joins every client to `server`, whatever address the client asks for.
pub fn socks(server: &str) -> Proxy {
    start(server, u64::MAX, 0, greet)
}

fn start(
    server: &str,
    limit: u64,
    cuts: u64,
    admit: fn(&mut TcpStream) -> io::Result<()>,
) -> Proxy {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy {
        address: listener.local_addr().unwrap().to_string(),
        passed: Arc::default(),
    };
    let server = server.to_owned();
    let passed = Arc::clone(&proxy.passed);
    let cuts = Arc::new(AtomicU64::new(cuts));
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            if admit(&mut client).is_err() {
                continue;
            }
            let server = TcpStream::connect(&server).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let from = from.try_clone().unwrap();
                let to = to.try_clone().unwrap();
                let passed = Arc::clone(&passed);
                let cuts = Arc::clone(&cuts);
                std::thread::spawn(move || forward(from, to, limit, &cuts, &passed));
            }
        }
    });
    proxy
}

/// The server's half of RFC 1928, with no authentication.
fn greet(client: &mut TcpStream) -> io::Result<()> {
    let take = |client: &mut TcpStream, length: u8| {
        let mut bytes = vec![0; length.into()];
        client.read_exact(&mut bytes).map(|()| bytes)
    };
    let methods = take(client, 2)?[1];
    take(client, methods)?;
    client.write_all(&[5, 0])?;
    let address_length = match take(client, 4)?[3] {
        1 => 4,
        3 => take(client, 1)?[0],
        _ => 16,
    };
    take(client, address_length + 2)?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])
}

/// Passes on one direction of a connection, until it ends or is cut.
fn forward(
    mut from: TcpStream,
    mut to: TcpStream,
    limit: u64,
    cuts: &AtomicU64,
    passed: &AtomicU64,
) {
    let take_cut = || {
        cuts.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| {
            left.checked_sub(1)
        })
        .is_ok()
    };
    let mut buffer = [0; 1 << 16];
    let mut carried = 0;
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        carried += length as u64;
        if carried > limit && take_cut() {
            break;
        }
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
        passed.fetch_add(length as u64, Ordering::SeqCst);
    }
    from.shutdown(Shutdown::Both).ok();
    to.shutdown(Shutdown::Both).ok();
}
