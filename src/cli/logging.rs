//! Sends `tracing` events to standard error: envbuild's own for `-v`, and its libraries' for `-vv`.

use std::sync::Arc;

use tracing::{Event, Level, Subscriber};
use tracing_log::NormalizeEvent;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use super::Output;
use crate::base::secrets::redact_with_conda_tokens;

const OWN_TARGET: &str = env!("CARGO_CRATE_NAME");

/// At the debug level these log each frame, handshake or step of a solve, which hides the rest.
const NOISY_TARGETS: [&str; 3] = ["h2", "resolvo", "rustls"];

/// `verbose` is the number of `-v` flags.
pub fn start(verbose: u8, output: Arc<Output>) {
    let filter = match verbose {
        0 => return,
        1 => Targets::new().with_target(OWN_TARGET, Level::DEBUG),
        _ => Targets::new()
            .with_default(Level::DEBUG)
            .with_target(OWN_TARGET, Level::TRACE)
            .with_targets(NOISY_TARGETS.map(|target| (target, Level::INFO))),
    };
    // This fails only if the program that calls `main` has a subscriber, which then gets the
    // events.
    tracing_subscriber::registry()
        .with(filter)
        .with(Printer(output))
        .try_init()
        .ok();
}

/// Prints through the output layer, so that a line never lands in the middle of a progress bar.
struct Printer(Arc<Output>);

impl<S: Subscriber> Layer<S> for Printer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let fields = debug_fn(|writer, field, value| match field.name() {
            "message" => write!(writer, "{value:?}"),
            // These only say where in a library's source the `log` crate was called.
            name if name.starts_with("log.") => Ok(()),
            name => write!(writer, " {name}={value:?}"),
        });
        // An event that came through the `log` crate has its real target among its fields.
        let normalized = event.normalized_metadata();
        let target = normalized.as_ref().unwrap_or(event.metadata()).target();
        let mut line = if target.starts_with(OWN_TARGET) {
            String::new()
        } else {
            format!("{target}: ")
        };
        fields.format_fields(Writer::new(&mut line), event).ok();
        // The libraries log URLs whole, with any credentials in them.
        self.0.log(&redact_with_conda_tokens(&line));
    }
}
