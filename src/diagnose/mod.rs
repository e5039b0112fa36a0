//! Finds faults: in versions, in binaries, in logs, and in what a machine provides.

pub mod audit;
pub mod check;
pub mod explain;
pub mod probe;
