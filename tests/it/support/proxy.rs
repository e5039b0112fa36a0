//! Stands between envbuild and a server on loopback, and cuts connections.

use std::io::{Read, Write};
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
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy {
        address: listener.local_addr().unwrap().to_string(),
        passed: Arc::default(),
    };
    let (server, passed, cuts) = (
        server.to_owned(),
        Arc::clone(&proxy.passed),
        Arc::new(AtomicU64::new(cuts)),
    );
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&server).unwrap();
            for (mut from, mut to) in [
                (client.try_clone().unwrap(), server.try_clone().unwrap()),
                (server, client),
            ] {
                let (passed, cuts) = (Arc::clone(&passed), Arc::clone(&cuts));
                std::thread::spawn(move || {
                    let (mut buffer, mut carried) = ([0; 1 << 16], 0);
                    while let Ok(len @ 1..) = from.read(&mut buffer) {
                        carried += len as u64;
                        let take_cut = || {
                            cuts.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| {
                                left.checked_sub(1)
                            })
                            .is_ok()
                        };
                        if (carried > limit && take_cut()) || to.write_all(&buffer[..len]).is_err()
                        {
                            break;
                        }
                        passed.fetch_add(len as u64, Ordering::SeqCst);
                    }
                    [from, to]
                        .iter()
                        .for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
                });
            }
        }
    });
    proxy
}
