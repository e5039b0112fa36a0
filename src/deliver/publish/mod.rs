//! Publishes a tested image to a directory or an OCI registry, and finds it there again.
//!
//! `gate` decides whether an image may be published, and `signing` signs its receipt. `version`
//! describes what is published, and `destination` where it goes. `directory` writes it to a file
//! system, with the help of `modulefile`. `registry` uploads it in the layout that `artifact`
//! defines, through the protocol in `oci`. `transfer` fetches an image from either, and `standing`
//! reads the marks that `marking` puts on the versions in a directory.

mod artifact;
mod destination;
pub mod directory;
pub mod gate;
pub mod marking;
mod modulefile;
mod oci;
pub mod registry;
pub mod signing;
pub mod standing;
pub mod transfer;
mod version;

pub use destination::Destination;
pub use version::{LOCK, Publication, PublishedVersion, RECEIPT, SBOM, SIGNATURE, VersionHeader};
