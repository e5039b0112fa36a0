//! Runs a task on this machine: verifies and mounts any image, then runs each test in turn.

use std::time::Instant;

use super::node::TestNode;
use super::plan::{PlannedTest, is_failed_integrity};
use super::task::{ImageTask, Task, TaskSubject};
use crate::base::Result;
use crate::base::threads::{default_workers, thread_pool};
use crate::context::Context;
use crate::deliver::mount;
use crate::diagnose::audit::Tree;
use crate::formats::image::Image;
use crate::formats::squashfs::Reader;
use crate::model::receipt::{Status, TestOutcome, TestResult};
use crate::model::report::Unit;

/// The kernel searches a squashfs directory from its start for each name, so opening every file of
/// a larger one than this takes a time that grows with the square of their number.
const CROWDED_DIRECTORY: usize = 5000;

/// Receives each result as soon as its test has ended. An error stops the task.
type OnResult<'a> = &'a mut (dyn FnMut(TestResult) -> Result<()> + Send);

/// Runs a task in the `envbuild smoke` process itself, which has just verified the image.
pub fn run_here(
    context: &Context,
    task: &Task,
    mut on_result: impl FnMut(TestResult) + Send,
) -> Result<()> {
    run(context, task, "local", false, &mut |result| {
        on_result(result);
        Ok(())
    })
}

/// Runs a task in a process that a scheduler has started. `label` goes into its logs' names.
pub fn run_in_job(context: &Context, task: &Task, label: &str, on_result: OnResult) -> Result<()> {
    // Ranks do not hash the image again, because an earlier job has run the integrity test.
    run(context, task, label, !task.is_rank, on_result)
}

/// The outcome of every other test, once the integrity test has failed.
pub fn skipped_after_integrity() -> TestOutcome {
    TestOutcome::because(Status::NotRun, "`integrity` failed")
}

fn run(
    context: &Context,
    task: &Task,
    label: &str,
    must_verify: bool,
    on_result: OnResult,
) -> Result<()> {
    let subject = match &task.subject {
        TaskSubject::Image(subject) => subject,
        TaskSubject::Directory(root) => {
            let tree = Tree::empty();
            return run_tests(
                &TestNode::new(context, task, label, root, &tree)?,
                on_result,
            );
        }
    };

    let start = Instant::now();
    let Some(image) = open_image(subject, must_verify) else {
        let reason = format!(
            "`{}` is missing or damaged on this node, or has been replaced",
            subject.path.display()
        );
        let outcome = TestOutcome::because(Status::Failed, reason);
        let failure = PlannedTest::integrity().result(outcome, start);
        let recorded = subject.journal.add_failure(&failure);
        return on_result(failure).and(recorded);
    };

    let reader = Reader::open(&image.path)?;
    // The ranks on a node share one mount or copy.
    let mounted = if task.is_rank {
        mount::shared(context, &image, subject.mount)?
    } else {
        mount::fresh(context, &image, subject.mount)?
    };

    // This needs a new pool, since only threads that start after a kernel mount can see it.
    thread_pool(default_workers())?.install(|| {
        let root = &mounted.root;
        let tree = Tree::of_mounted(&reader, root);
        let files = reader.files_covering_blocks(CROWDED_DIRECTORY).into_iter();
        let node = TestNode {
            files_to_read: files.map(|path| root.join(path)).collect(),
            ..TestNode::new(context, task, label, root, &tree)?
        };
        drop(reader);
        run_tests(&node, on_result)
    })
}

fn open_image(subject: &ImageTask, must_verify: bool) -> Option<Image> {
    let image = Image::open(&subject.path).ok()?;
    if must_verify && image.verify().ok()? != subject.sha256 {
        return None;
    }
    Some(image)
}

fn run_tests(node: &TestNode, on_result: OnResult) -> Result<()> {
    let mut integrity_failed = false;
    for test in node.task.plan() {
        if !node.task.tests.contains(&test.name) || !node.is_applicable(&test) {
            continue;
        }

        let _spinner = node.context.report.bar(&test.name, Unit::Items, 0);
        let result = if integrity_failed {
            test.result(skipped_after_integrity(), Instant::now())
        } else {
            node.run_test(&test)?
        };
        integrity_failed |= is_failed_integrity(&result);
        on_result(result)?;
    }
    Ok(())
}
