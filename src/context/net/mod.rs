//! HTTP behind a blocking interface. `file:` URLs work too, for mirrors on a shared disk.
//!
//! `client` makes the requests, and `retry` decides which failures are worth another attempt.
//! `logins` says which login a request carries, also across redirects.
//! `errors` words the failures, also for the code that makes its own requests on the shared client.

mod client;
mod errors;
mod logins;
mod retry;

use rayon::prelude::*;

pub use client::{Download, Net, Reply, local_path, timeout};
pub use errors::{Denied, TIMEOUT_VARIABLE, display_url, fetch_failed, not_cached};
pub use logins::{Login, NETRC, without_login};
pub use retry::{Retries, TransientError, TransientKind};

use crate::base::Result;
use crate::base::threads::thread_pool;

const PARALLEL_TRANSFERS: usize = 8;

/// Maps `items` on enough threads to keep several transfers going, however few cores there are.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    if items.is_empty() {
        return Ok(Vec::new());
    }
    let pool = thread_pool(PARALLEL_TRANSFERS.min(items.len()))?;
    // Without `with_max_len`, rayon hands out batches, and one large file holds up its whole batch.
    pool.install(|| items.par_iter().with_max_len(1).map(&work).collect())
}
