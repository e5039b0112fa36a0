//! Writes an assembly as one image file, in a single pass, and seals it.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::base::digest::Hashing;
use crate::base::fs::{parent, start_writeback};
use crate::base::temp::AtomicFile;
use crate::base::{IoContext, Result};
use crate::context::store::Pack;
use crate::formats::image::{COPY_BUFFER, SEAL_MARK, SEAL_SIZE};
use crate::formats::squashfs::{ALIGNMENT, Placed, Tables};
use crate::model::files::{Content, FileTable};
use crate::model::report::{Metered, Reporter, Unit};
use crate::model::{Compression, Finding};

/// All that goes into an image.
pub struct Assembly {
    pub packs: Vec<Pack>,
    /// Each file's `segment` is an index into `packs`.
    pub files: FileTable<Placed>,
    /// What may differ from one build machine to the next, and so stays out of the image.
    pub local_findings: Vec<Finding>,
    /// The rest of what assembling has found.
    pub findings: Vec<Finding>,
}

/// Joins the packs' blocks and writes the tables. Any earlier file at `path` stays until this one is whole.
pub fn write(
    assembly: &Assembly,
    compression: Compression,
    path: &Path,
    report: &dyn Reporter,
) -> Result<Content> {
    let layouts: Vec<_> = assembly.packs.iter().map(|pack| &pack.layout).collect();
    let tables = Tables::new(compression, &layouts, &assembly.files).on("write", path)?;
    let data = layouts.iter().map(|layout| layout.len()).sum();
    let bar = report.bar("image", Unit::Bytes, data);
    let end = (tables.superblock.len() + tables.tail.len()) as u64 + data + SEAL_SIZE;
    let tail = [
        tables.tail,
        vec![0; (end.next_multiple_of(ALIGNMENT) - end) as usize],
    ]
    .concat();
    let mut file = AtomicFile::new_in(parent(path))?;

    // The kernel copies from file to file, and the disk takes it, while another thread hashes the same bytes.
    let mut hash = Hashing::new(io::sink());
    std::thread::scope(|scope| {
        let hashing = scope.spawn(|| {
            let mut out = BufWriter::with_capacity(
                COPY_BUFFER,
                Metered {
                    inner: &mut hash,
                    bar: &*bar,
                },
            );
            join(assembly, &tables.superblock, &tail, &mut out, |_| ()).and_then(|()| out.flush())
        });
        let copied = join(
            assembly,
            &tables.superblock,
            &tail,
            file.file(),
            start_writeback,
        )
        .and_then(|()| file.file().sync_data());
        hashing
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            .and(copied)
    })
    .on("write", path)?;

    let seal = [&SEAL_MARK[..], &hash.digest().0].concat();
    hash.write_all(&seal)
        .and_then(|()| file.write_all(&seal))
        .on("write", path)?;
    file.commit(path).map(|()| Content {
        sha256: hash.digest(),
        size: hash.len(),
    })
}

/// All of the image but its seal.
fn join<W: Write>(
    assembly: &Assembly,
    head: &[u8],
    tail: &[u8],
    out: &mut W,
    after_pack: impl Fn(&W),
) -> io::Result<()> {
    out.write_all(head)?;
    for pack in &assembly.packs {
        if io::copy(&mut pack.segment()?, out)? != pack.layout.len() {
            return Err(io::Error::other(
                "a prepared package has changed in the cache",
            ));
        }
        after_pack(out);
    }
    out.write_all(tail)
}
