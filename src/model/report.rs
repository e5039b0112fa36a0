//! How the library tells its caller what is happening. The library itself never prints.
//!
//! What only `-v` shows goes through `tracing` instead.

use super::Finding;
use super::receipt::TestResult;

pub trait Reporter: Send + Sync {
    /// A step, such as "Solving" and "the conda packages".
    fn status(&self, verb: &str, what: &str);
    /// Something to know that is no finding about the stack.
    fn warn(&self, text: &str);
    fn finding(&self, finding: &Finding);
    /// `elsewhere` says that it ran on another machine.
    fn test(&self, result: &TestResult, elsewhere: bool);
    /// A progress bar, which goes away when it is dropped. A `total` of zero is unknown.
    fn bar(&self, label: &str, unit: Unit, total: u64) -> Box<dyn Bar>;
}

#[derive(Clone, Copy)]
pub enum Unit {
    Bytes,
    Items,
}

pub trait Bar: Send + Sync {
    fn advance(&self, by: u64);
    fn restart(&self);
}

/// A writer that moves a bar.
pub struct Metered<'a, W> {
    pub inner: W,
    pub bar: &'a dyn Bar,
}

impl<W: std::io::Write> std::io::Write for Metered<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.inner
            .write(bytes)
            .inspect(|written| self.bar.advance(*written as u64))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.inner.flush()
    }
}
