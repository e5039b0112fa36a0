//! What is written must be what each of three independent readers gives back.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use fastrand::Rng;

use super::*;
use crate::base::Sha256;
use crate::base::process::thread_pool;
use crate::base::temp::Scratch;
use crate::model::Compression;
use crate::model::files::{Entry, FILE_TIME, FileTable, ImagePath};

/// Bytes, a hole, and the bytes again.
#[derive(Clone, Default)]
struct Bytes(Vec<u8>, Option<u64>);

impl Bytes {
    fn reader(&self) -> impl Read {
        let again = if self.1.is_some() {
            self.0.as_slice()
        } else {
            &[]
        };
        self.0
            .as_slice()
            .chain(io::repeat(0).take(self.1.unwrap_or(0)))
            .chain(again)
    }
}

#[derive(Clone)]
enum Node {
    Dir,
    Link(String),
    File(bool, Bytes),
}

type Tree = BTreeMap<String, Node>;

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
    Bytes(
        bytes,
        (rng.u8(..6) == 0).then(|| rng.u64(..4 * BLOCK_SIZE as u64)),
    )
}

fn random_tree(seed: u64) -> Tree {
    let rng = &mut Rng::with_seed(seed);
    let mut tree = Tree::new();
    let mut folders = vec![String::new()];
    let mut earlier = vec![Bytes::default()];
    for _ in 0..rng.usize(..120) {
        let path = format!("{}{}", rng.choice(&folders).unwrap(), random_name(rng));
        if path.len() > 2000 || tree.contains_key(&path) {
            continue;
        }
        let node = match rng.u8(..10) {
            0 | 1 => Node::Dir,
            2 => {
                let target = ["../", "/", ""][rng.usize(..3)].to_owned() + &random_name(rng);
                Node::Link(target[..target.floor_char_boundary(LINK_TARGET_LIMIT)].to_owned())
            }
            3 => Node::File(rng.bool(), rng.choice(&earlier).unwrap().clone()),
            _ => Node::File(rng.bool(), random_bytes(rng)),
        };
        match &node {
            Node::Dir => folders.push(format!("{path}/")),
            Node::File(_, bytes) => earlier.push(bytes.clone()),
            Node::Link(_) => {}
        }
        tree.insert(path, node);
    }
    tree
}

/// What chance does not reach: a listing far over 64 KiB, over 512 fragments, and twins longer than a batch.
fn large_tree() -> Tree {
    let rng = &mut Rng::with_seed(0);
    let mut tree = Tree::from(["huge", "fragments"].map(|name| (name.to_owned(), Node::Dir)));
    for number in 0..6000 {
        let node = if number % 50 == 0 {
            Node::Dir
        } else {
            Node::File(false, Bytes(vec![number as u8; 3], None))
        };
        tree.insert(
            format!("huge/{}{number}", "n".repeat(rng.usize(1..250))),
            node,
        );
    }
    for number in 0..1600u32 {
        let bytes = Bytes(number.to_le_bytes().to_vec(), Some(BLOCK_SIZE as u64 / 2));
        tree.insert(format!("fragments/{number}"), Node::File(false, bytes));
    }
    let twin = Node::File(true, Bytes([1, 2, 3].repeat(30 * BLOCK_SIZE), None));
    tree.extend((0..6).map(|number| (format!("twin{number}"), twin.clone())));
    tree
}

fn trees() -> impl Iterator<Item = (String, Tree, Compression)> {
    let seeded = (0..12).map(|seed| (format!("seed {seed}"), random_tree(seed)));
    let all = seeded.chain([
        ("empty".to_owned(), Tree::new()),
        ("large".to_owned(), large_tree()),
    ]);
    all.flat_map(|(name, tree)| {
        [Compression::Gzip, Compression::Zstd]
            .map(|kind| (format!("{name} with {kind}"), tree.clone(), kind))
    })
}

/// Deals the files out to three segments.
fn write(tree: &Tree, compression: Compression, path: &Path) {
    let mut spools: Vec<_> = (0..3).map(|_| tempfile::tempfile().unwrap()).collect();
    let mut writers: Vec<_> = spools
        .iter()
        .map(|file| SegmentWriter::new(file.try_clone().unwrap(), compression))
        .collect();
    let mut table = FileTable::new();
    for (number, (name, node)) in tree.iter().enumerate() {
        let entry = match node {
            Node::Dir => Entry::Dir,
            Node::Link(target) => Entry::Symlink(target.clone()),
            Node::File(executable, bytes) => {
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
    let tables = Tables::new(compression, &Vec::from_iter(&layouts), &table).unwrap();
    let mut out = File::create(path).unwrap();
    out.write_all(&tables.superblock).unwrap();
    for spool in &mut spools {
        spool.rewind().unwrap();
        io::copy(spool, &mut out).unwrap();
    }
    out.write_all(&tables.tail).unwrap();
    out.set_len(out.metadata().unwrap().len().next_multiple_of(ALIGNMENT))
        .unwrap();
}

/// Lists the folder, and also looks each name up, which takes another way through the tables.
fn assert_holds(root: &Path, tree: &Tree, case: &str) {
    let listed = walkdir::WalkDir::new(root).min_depth(1).into_iter();
    let mut listed: Vec<_> = listed
        .map(|entry| {
            entry
                .unwrap()
                .path()
                .strip_prefix(root)
                .unwrap()
                .to_str()
                .unwrap()
                .to_owned()
        })
        .collect();
    listed.sort();
    assert!(listed.iter().eq(tree.keys()), "{case}: the names differ");
    for (name, node) in tree {
        let path = root.join(name);
        let status = path.symlink_metadata().unwrap();
        match node {
            Node::Dir => assert!(status.is_dir(), "{case}: {name}"),
            Node::Link(target) => assert_eq!(
                fs::read_link(&path).unwrap(),
                Path::new(target),
                "{case}: {name}"
            ),
            Node::File(executable, bytes) => {
                let found = File::open(&path)
                    .and_then(Sha256::of_reader)
                    .map_err(|error| error.to_string());
                assert_eq!(
                    found,
                    Ok(Sha256::of_reader(bytes.reader()).unwrap()),
                    "{case}: {name}"
                );
                let mode = status.permissions().mode() & 0o7577;
                assert_eq!(
                    (mode, status.mtime()),
                    (if *executable { 0o555 } else { 0o444 }, FILE_TIME.into()),
                    "{case}"
                );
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

/// `read` gets an image and an empty folder, and calls back while the folder shows the image.
fn round_trip(
    cases: impl Iterator<Item = (String, Tree, Compression)>,
    read: impl Fn(&Path, &Path, &dyn Fn()),
) {
    let dir = tempfile::tempdir().unwrap();
    for (case, tree, compression) in cases {
        let (image, root) = (
            dir.path().join("image"),
            Scratch::new_in(dir.path()).unwrap(),
        );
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

#[test]
#[ignore = "needs root"]
fn the_kernel_reads_back_what_was_written() {
    struct Unmount<'a>(&'a Path);
    impl Drop for Unmount<'_> {
        fn drop(&mut self) {
            run(Command::new("umount").arg("--lazy").arg(self.0));
        }
    }
    let beyond_32_bits = Tree::from([(
        "big".to_owned(),
        Node::File(false, Bytes(b"edge".to_vec(), Some(1 << 32))),
    )]);
    // Frames of many lengths, so that without alignment some checksum would cross a page.
    let mut rng = Rng::with_seed(4);
    let mut blocks = vec![1; 4000 * BLOCK_SIZE];
    blocks.chunks_mut(BLOCK_SIZE).for_each(|block| {
        let len = rng.usize(..300);
        rng.fill(&mut block[..len]);
    });
    let many_frames = Tree::from([("frames".to_owned(), Node::File(false, Bytes(blocks, None)))]);
    let special = [("4 GiB", beyond_32_bits), ("many frames", many_frames)];
    round_trip(
        trees().chain(special.map(|(name, tree)| (name.to_owned(), tree, Compression::Zstd))),
        |image, root, compare| {
            run(Command::new("mount")
                .args(["-t", "squashfs", "-o", "loop,ro"])
                .args([image, root]));
            let _mounted = Unmount(root);
            compare();
        },
    );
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
    assert_eq!(
        [
            writer.finish().unwrap().len(),
            file.metadata().unwrap().len()
        ],
        [noise.len() as u64; 2]
    );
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
            assert!(
                !codec::expand(compression, &damaged, BLOCK_SIZE).is_ok_and(|data| data != text),
                "{compression} at {at}"
            );
        }
    }
}
