//! Tells rattler's gateway which of a channel's lists are absent, however the server says so.
//!
//! A bucket of object storage answers 403 for a file that it lacks, and a small channel may have
//! only one of its subdirectories. The gateway would give up on the first. For the second it would
//! cache nothing, and so fail offline.

use std::sync::Mutex;

use reqwest::{Request, Response, ResponseBuilderExt, StatusCode};
use reqwest_middleware::{Middleware, Next};
use url::Url;

use crate::context::net::Denied;

const SHARD_INDEX: &str = "/repodata_shards.msgpack.zst";
const PLAIN_LIST: &str = "/repodata.json";

#[derive(Default)]
pub struct AbsentLists {
    /// An item for each plain list that a server did not give: its refusal, if it made one.
    missing: Mutex<Vec<Option<Denied>>>,
}

impl AbsentLists {
    /// What has been missing since the last call.
    pub fn take(&self) -> Vec<Option<Denied>> {
        std::mem::take(&mut self.missing.lock().expect("no holder panics"))
    }
}

#[async_trait::async_trait]
impl Middleware for AbsentLists {
    async fn handle(
        &self,
        request: Request,
        extensions: &mut http::Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let url = request.url().clone();
        let response = next.run(request, extensions).await?;
        let denied = Denied::of(&response);
        let path = url.path();

        if path.ends_with(SHARD_INDEX) && denied.is_some() {
            // If a login is what it takes, the request for the plain list will show that.
            return Ok(made_up(url, StatusCode::NOT_FOUND, ""));
        }
        if !path.ends_with(PLAIN_LIST) {
            return Ok(response);
        }
        let status = response.status();
        if denied.is_some() || status == StatusCode::NOT_FOUND {
            let mut missing = self.missing.lock().expect("no holder panics");
            missing.push(denied);
        }
        match status {
            StatusCode::NOT_FOUND | StatusCode::FORBIDDEN => Ok(made_up(url, StatusCode::OK, "{}")),
            _ => Ok(response),
        }
    }
}

fn made_up(url: Url, status: StatusCode, body: &'static str) -> Response {
    let response = http::Response::builder().url(url).status(status).body(body);
    response.expect("the status is valid").into()
}
