//! How the library reports progress to its caller. The library itself never prints.

use super::Finding;
use super::receipt::TestResult;

/// Receives the steps, warnings and results of a command as they happen.
pub trait Reporter: Send + Sync {
    /// A step, such as "Solving" and "the conda packages".
    fn status(&self, verb: &str, what: &str);
    /// A warning that is not a finding about the stack.
    fn warn(&self, text: &str);
    /// Whether the user would see a warning.
    fn shows_warnings(&self) -> bool;
    fn finding(&self, finding: &Finding);
    /// A smoke test's result. `elsewhere` says that it ran on another machine.
    fn test(&self, result: &TestResult, elsewhere: bool);
    /// Shows a progress bar until it is dropped. A `total` of zero means that it is unknown.
    fn bar(&self, label: &str, unit: Unit, total: u64) -> Box<dyn Bar>;
}

/// What a progress bar counts.
#[derive(Clone, Copy)]
pub enum Unit {
    Bytes,
    Items,
}

/// A progress bar.
pub trait Bar: Send + Sync {
    fn advance(&self, by: u64);
    fn set_position(&self, position: u64);
    fn set_label(&self, label: &str);
    /// False where there is no terminal to draw it on.
    fn is_shown(&self) -> bool;
}

/// A writer that advances a progress bar by the bytes written.
pub struct ProgressWriter<'a, W> {
    pub inner: W,
    pub bar: &'a dyn Bar,
}

impl<W: std::io::Write> std::io::Write for ProgressWriter<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.bar.advance(written as u64);
        Ok(written)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.inner.flush()
    }
}
