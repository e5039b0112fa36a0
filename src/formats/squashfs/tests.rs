//! Checks the writer against three independent readers: backhand, unsquashfs and the kernel.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use fastrand::Rng;

use super::blocks::BLOCK_SIZE;
use super::*;
use crate::base::Sha256;
use crate::base::temp::ScratchDir;
use crate::base::threads::thread_pool;
use crate::model::Compression;
use crate::model::files::{Entry, FILE_TIME, FileTable, ImagePath};

/// A test file's contents. With a hole, they are `data`, that many zeros, and `data` again.
#[derive(Clone, Default)]
struct Bytes {
    data: Vec<u8>,
    hole: Option<u64>,
}

impl Bytes {
    fn plain(data: Vec<u8>) -> Self {
        Self { data, hole: None }
    }

    fn around_hole(data: &[u8], hole: u64) -> Self {
        Self {
            data: data.to_vec(),
            hole: Some(hole),
        }
    }

    fn reader(&self) -> impl Read {
        let data = self.data.as_slice();
        let zeros = io::repeat(0).take(self.hole.unwrap_or(0));
        let again = if self.hole.is_some() { data } else { &[] };
        data.chain(zeros).chain(again)
    }
}

#[derive(Clone)]
enum TestNode {
    Dir,
    Link(String),
    /// Whether it is executable, and its contents.
    File(bool, Bytes),
}

type TestTree = BTreeMap<String, TestNode>;

fn random_name(rng: &mut Rng) -> String {
    let len = *rng.choice(&[1, 2, 8, 30, 254, 255]).unwrap();
    let mut name = String::from(*rng.choice(&['a', 'Z', '_', '-']).unwrap());
    while name.len() < len {
        let next = *rng
            .choice(&['a', 'b', 'B', '.', ' ', '-', '0', '~', 'é', '\n'])
            .unwrap();
        name.push(if name.len() + next.len_utf8() <= len {
            next
        } else {
            'x'
        });
    }
    name
}

fn random_bytes(rng: &mut Rng) -> Bytes {
    let near_a_block = rng.usize(1..4) * BLOCK_SIZE + rng.usize(0..3) - 1;
    let sizes = [
        0,
        1,
        rng.usize(..300),
        rng.usize(..BLOCK_SIZE),
        near_a_block,
    ];
    let mut bytes = vec![0; *rng.choice(&sizes).unwrap()];
    match rng.u8(..4) {
        0 => rng.fill(&mut bytes),
        1 => {}
        _ => bytes.fill(rng.u8(1..)),
    }
    if rng.u8(..6) == 0 {
        Bytes::around_hole(&bytes, rng.u64(..4 * BLOCK_SIZE as u64))
    } else {
        Bytes::plain(bytes)
    }
}

fn random_tree(seed: u64) -> TestTree {
    let rng = &mut Rng::with_seed(seed);
    let mut tree = TestTree::new();
    let mut dirs = vec![String::new()];
    let mut earlier = vec![Bytes::default()];
    for _ in 0..rng.usize(..120) {
        let path = format!("{}{}", rng.choice(&dirs).unwrap(), random_name(rng));
        if path.len() > 2000 || tree.contains_key(&path) {
            continue;
        }
        let node = match rng.u8(..10) {
            0 | 1 => TestNode::Dir,
            2 => {
                let target = ["../", "/", ""][rng.usize(..3)].to_owned() + &random_name(rng);
                TestNode::Link(target[..target.floor_char_boundary(LINK_TARGET_LIMIT)].to_owned())
            }
            3 => TestNode::File(rng.bool(), rng.choice(&earlier).unwrap().clone()),
            _ => TestNode::File(rng.bool(), random_bytes(rng)),
        };
        match &node {
            TestNode::Dir => dirs.push(format!("{path}/")),
            TestNode::File(_, bytes) => earlier.push(bytes.clone()),
            TestNode::Link(_) => {}
        }
        tree.insert(path, node);
    }
    tree
}

/// The cases that random trees do not reach: a listing far over 64 KiB, more than 512 fragments,
/// and duplicate files that are longer than a batch.
fn large_tree() -> TestTree {
    let rng = &mut Rng::with_seed(0);
    let mut tree =
        TestTree::from(["huge", "fragments"].map(|name| (name.to_owned(), TestNode::Dir)));
    for number in 0..6000 {
        let node = if number % 50 == 0 {
            TestNode::Dir
        } else {
            TestNode::File(false, Bytes::plain(vec![number as u8; 3]))
        };
        tree.insert(
            format!("huge/{}{number}", "n".repeat(rng.usize(1..250))),
            node,
        );
    }
    for number in 0..1600u32 {
        let bytes = Bytes::around_hole(&number.to_le_bytes(), BLOCK_SIZE as u64 / 2);
        tree.insert(format!("fragments/{number}"), TestNode::File(false, bytes));
    }
    let duplicate = TestNode::File(true, Bytes::plain([1, 2, 3].repeat(30 * BLOCK_SIZE)));
    tree.extend((0..6).map(|number| (format!("twin{number}"), duplicate.clone())));
    tree
}

/// Each tree with each compressor, under a name for failure messages.
fn trees() -> impl Iterator<Item = (String, TestTree, Compression)> {
    let seeded = (0..12).map(|seed| (format!("seed {seed}"), random_tree(seed)));
    let all = seeded.chain([
        ("empty".to_owned(), TestTree::new()),
        ("large".to_owned(), large_tree()),
    ]);
    all.flat_map(|(name, tree)| {
        [Compression::Gzip, Compression::Zstd]
            .map(|kind| (format!("{name} with {kind}"), tree.clone(), kind))
    })
}

/// Writes an image whose files are spread over three segments.
fn write(tree: &TestTree, compression: Compression, path: &Path) {
    let mut segment_files: Vec<_> = (0..3).map(|_| tempfile::tempfile().unwrap()).collect();
    let mut writers: Vec<_> = segment_files
        .iter()
        .map(|file| SegmentWriter::new(file.try_clone().unwrap(), compression))
        .collect();
    let mut table = FileTable::new();
    for (number, (name, node)) in tree.iter().enumerate() {
        let entry = match node {
            TestNode::Dir => Entry::Dir,
            TestNode::Link(target) => Entry::Symlink(target.clone()),
            TestNode::File(executable, bytes) => {
                let (content, extent) = writers[number % 3].add(&mut bytes.reader()).unwrap();
                Entry::File {
                    executable: *executable,
                    content,
                    data: Placed {
                        segment: number % 3,
                        extent,
                    },
                }
            }
        };
        table.insert(ImagePath::new(name).unwrap(), entry);
    }

    let layouts: Vec<_> = writers
        .into_iter()
        .map(|writer| writer.finish().unwrap())
        .collect();
    let tables = Tables::new(
        compression,
        &Vec::from_iter(layouts.iter().map(|layout| (layout, layout.len()))),
        &table,
    )
    .unwrap();

    let mut out = File::create(path).unwrap();
    out.write_all(&tables.superblock).unwrap();
    for file in &mut segment_files {
        file.rewind().unwrap();
        io::copy(file, &mut out).unwrap();
    }
    out.write_all(&tables.tail).unwrap();
    out.set_len(out.metadata().unwrap().len().next_multiple_of(ALIGNMENT))
        .unwrap();
}

fn sorted_paths(root: &Path) -> Vec<String> {
    let mut paths = Vec::new();
    for entry in walkdir::WalkDir::new(root).min_depth(1) {
        let path = entry.unwrap().into_path();
        let relative = path.strip_prefix(root).unwrap();
        paths.push(relative.to_str().unwrap().to_owned());
    }
    paths.sort();
    paths
}

/// Lists the directory and also looks up each name, because those use different parts of the image.
fn assert_holds(root: &Path, tree: &TestTree, case: &str) {
    let listed = sorted_paths(root);
    assert!(listed.iter().eq(tree.keys()), "{case}: the names differ");

    for (name, node) in tree {
        let path = root.join(name);
        let metadata = path.symlink_metadata().unwrap();
        match node {
            TestNode::Dir => assert!(metadata.is_dir(), "{case}: {name}"),
            TestNode::Link(target) => {
                let found = fs::read_link(&path).unwrap();
                assert_eq!(found, Path::new(target), "{case}: {name}");
            }
            TestNode::File(executable, bytes) => {
                let expected = Sha256::of_reader(bytes.reader()).unwrap();
                let found = Sha256::of_file(&path).map_err(|error| error.message);
                assert_eq!(found, Ok(expected), "{case}: {name}");

                // The owner's write bit is ignored, because only `Reader::unpack` clears it.
                let mode = metadata.permissions().mode() & 0o7577;
                assert_eq!(mode, if *executable { 0o555 } else { 0o444 }, "{case}");
                // `Reader::unpack` also dates its files now.
                if !metadata.permissions().readonly() {
                    assert_eq!(metadata.mtime(), i64::from(FILE_TIME), "{case}");
                }
            }
        }
    }
}

fn run(command: &mut Command) {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// Writes each case, and compares it with what `read` gives back. `read` receives the image, an
/// empty directory, and a function to call while that directory shows the image's files.
fn round_trip(
    cases: impl Iterator<Item = (String, TestTree, Compression)>,
    read: impl Fn(&Path, &Path, &dyn Fn()),
) {
    let dir = tempfile::tempdir().unwrap();
    for (case, tree, compression) in cases {
        let image = dir.path().join("image");
        let root = ScratchDir::new_in(dir.path()).unwrap();
        write(&tree, compression, &image);
        read(&image, root.path(), &|| {
            assert_holds(root.path(), &tree, &case)
        });
    }
}

#[test]
fn backhand_reads_back_what_was_written() {
    round_trip(trees(), |image, root, compare| {
        Reader::open(image).unwrap().unpack(root).unwrap();
        compare();
    });
}

#[test]
#[ignore = "needs unsquashfs"]
fn unsquashfs_reads_back_what_was_written() {
    round_trip(trees(), |image, root, compare| {
        run(Command::new("unsquashfs")
            .args(["-q", "-f", "-strict-errors", "-d"])
            .args([root, image]));
        compare();
    });
}

fn round_trip_through_kernel(cases: impl Iterator<Item = (String, TestTree, Compression)>) {
    struct Unmount<'a>(&'a Path);
    impl Drop for Unmount<'_> {
        fn drop(&mut self) {
            run(Command::new("umount").arg("--lazy").arg(self.0));
        }
    }

    round_trip(cases, |image, root, compare| {
        run(Command::new("mount")
            .args(["-t", "squashfs", "-o", "loop,ro"])
            .args([image, root]));
        let _mounted = Unmount(root);
        compare();
    });
}

fn zstd_case(name: &str, bytes: Bytes) -> (String, TestTree, Compression) {
    let tree = TestTree::from([(name.to_owned(), TestNode::File(false, bytes))]);
    (name.to_owned(), tree, Compression::Zstd)
}

#[test]
#[ignore = "needs root"]
fn the_kernel_reads_back_what_was_written() {
    round_trip_through_kernel(trees().chain([zstd_case("frames", frames_of_many_lengths())]));
}

#[test]
#[ignore = "needs root and a few minutes"]
fn slow_the_kernel_reads_back_a_file_over_4_gib() {
    let big = zstd_case("big", Bytes::around_hole(b"edge", 1 << 32));
    round_trip_through_kernel(std::iter::once(big));
}

/// Blocks that compress to many lengths, so that without alignment some checksum crosses a page.
fn frames_of_many_lengths() -> Bytes {
    let mut rng = Rng::with_seed(4);
    let mut blocks = vec![1; 4000 * BLOCK_SIZE];
    for block in blocks.chunks_mut(BLOCK_SIZE) {
        let len = rng.usize(..300);
        rng.fill(&mut block[..len]);
    }
    Bytes::plain(blocks)
}

#[test]
fn the_bytes_do_not_depend_on_the_number_of_threads() {
    let dir = tempfile::tempdir().unwrap();
    let tree = random_tree(3);
    for compression in [Compression::Gzip, Compression::Zstd] {
        let [one, five] = [1, 5].map(|threads| {
            let path = dir.path().join("image");
            thread_pool(threads)
                .unwrap()
                .install(|| write(&tree, compression, &path));
            fs::read(path).unwrap()
        });
        assert!(one.len() > 4 * BLOCK_SIZE && one == five);
    }
}

#[test]
fn equal_files_and_holes_take_no_room() {
    let mut noise = vec![0; 70 * BLOCK_SIZE];
    Rng::with_seed(1).fill(&mut noise);
    let file = tempfile::tempfile().unwrap();
    let mut writer = SegmentWriter::new(file.try_clone().unwrap(), Compression::Zstd);
    let first = writer.add(&mut noise.as_slice()).unwrap();
    assert_eq!(writer.add(&mut noise.as_slice()).unwrap(), first);
    writer
        .add(&mut io::repeat(0).take(10 * BLOCK_SIZE as u64))
        .unwrap();

    assert_eq!(writer.finish().unwrap().len(), noise.len() as u64);
    assert_eq!(file.metadata().unwrap().len(), noise.len() as u64);
}

#[test]
fn no_flipped_bit_in_a_compressed_block_gives_wrong_data() {
    let mut rng = Rng::with_seed(2);
    let text: Vec<u8> = (0..2000).map(|_| rng.alphanumeric() as u8).collect();
    for compression in [Compression::Gzip, Compression::Zstd] {
        let packed = codec::compress_data(compression, &text).unwrap().unwrap();
        for at in 0..packed.len() {
            let mut damaged = packed.clone();
            damaged[at] ^= 1 << (at % 8);
            if let Ok(data) = codec::decompress(compression, &damaged, BLOCK_SIZE) {
                assert!(data == text, "{compression} at {at}");
            }
        }
    }
}
