"""Stands in for the `flux` program, which Debian does not package.

Its messages, exit codes and signals are those of Flux 0.88. As there, a job does not depend on the `flux run` that
submitted it, each task leads a process group, and signals go to that group alone. It knows only `run`, `cancel`,
`alloc`, `getattr instance-level` and `hostlist -c instance`, and every node is this machine.

It keeps its state beside itself. Each job has a directory `jobs/ID`, which holds:

    options   what `flux run` was given, one word on each line
    log       the lines for `flux run -vv` to print; the last is `job.clean`
    client    the process id of `flux run`
    task.N    the process id of each task
    end       makes the job end: `cancel`, `interrupt`, `timeout` or `node-failure`

These files beside it bring about what a test could not time:

    full            jobs stay in the queue
    down            `flux cancel` cannot reach Flux
    slow-to-cancel  `flux cancel` waits for an answer
    slow-to-print   `flux run` waits after submitting, before it prints the id
    slow-to-attach  `flux run` waits after printing the id, before it attaches
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

STATE = Path(__file__).parent
QUEUES = ["pbatch", "pdebug"]
SYSTEM_NODES = 4
KILL_TIMEOUT = 5.0

# The type and the note of each exception, and the signal that the tasks get.
ENDINGS = {
    "cancel": ("cancel", "", signal.SIGTERM),
    "interrupt": ("cancel", "interrupted by ctrl-C", signal.SIGTERM),
    "timeout": ("timeout", "resource allocation expired", signal.SIGALRM),
    "node-failure": ("exec", "node failure on n1 (rank 1)", signal.SIGINT),
}


def pause() -> None:
    time.sleep(0.02)


def wait_while(switch: str) -> None:
    while (STATE / switch).exists():
        pause()


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def allocated_nodes() -> int:
    """The size of the allocation that `FLUX_URI` names, or 0 for the system's instance."""
    return int(os.environ.get("FLUX_URI", "").partition("alloc-of-")[2] or 0)


def request_end(job: Path, ending: str) -> None:
    (job / "end.new").write_text(ending)
    (job / "end.new").rename(job / "end")


class Job:
    """Flux's side of a job, which runs in a process of its own."""

    def __init__(self, directory: Path, options: argparse.Namespace) -> None:
        self.directory = directory
        self.options = options
        self.submitted = time.monotonic()
        self.tasks: list[subprocess.Popen[bytes]] = []
        self.has_exception = False

    def event(self, text: str) -> None:
        with open(self.directory / "log", "a") as log:
            log.write(f"{time.monotonic() - self.submitted:.3f}s: job.{text}\n")

    def exception(self, kind: str, note: str) -> None:
        self.has_exception = True
        self.event(f"exception {self.directory.name} type={kind} severity=0 {note}")

    def requested_end(self) -> str | None:
        request = self.directory / "end"
        return request.read_text() if request.exists() else None

    def signal_tasks(self, number: int) -> None:
        for task in self.tasks:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(task.pid, number)

    def run(self) -> None:
        for name in ["submit", "validate", "depend", "priority"]:
            self.event(name)
        if self.allocate():
            self.event("alloc")
            self.event("start")
            code = self.start_tasks() or self.wait_for_tasks()
            self.event(f'finish {{"status":{code << 8}}}')
        self.event("clean")

    def allocate(self) -> bool:
        if self.options.nodes > (allocated_nodes() or SYSTEM_NODES):
            self.exception("alloc", "unsatisfiable request")
            return False
        while not (ending := self.requested_end()):
            if not (STATE / "full").exists():
                return True
            pause()
        self.exception(*ENDINGS[ending][:2])
        return False

    def start_tasks(self) -> int:
        """Returns the job's exit code if a task cannot start."""
        for rank in range(self.options.ntasks):
            # Nothing answers on this socket, so no MPI can start.
            with socket.socket(socket.AF_UNIX) as pmi:
                variables = {
                    "FLUX_URI": os.environ.get("FLUX_URI", "local:///system"),
                    "FLUX_JOB_ID": self.directory.name,
                    "FLUX_TASK_RANK": str(rank),
                    "PMI_FD": str(pmi.fileno()),
                    "PMI_RANK": str(rank),
                    "PMI_SIZE": str(self.options.ntasks),
                    "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(self.options.gpus_per_task))) or "-1",
                }
                try:
                    task = subprocess.Popen(
                        self.options.command,
                        env={**os.environ, **variables},
                        pass_fds=[pmi.fileno()],
                        preexec_fn=os.setpgrp,
                    )
                except OSError as error:
                    program = self.options.command[0]
                    self.exception("exec", f"task {rank} (host n{rank}): start failed: {program}: {error.strerror}")
                    return 127
            self.tasks.append(task)
            (self.directory / f"task.{rank}").write_text(str(task.pid))
        return 0

    def wait_for_tasks(self) -> int:
        deadline = time.monotonic() + self.options.time_limit
        while any(code is None for code in [task.poll() for task in self.tasks]):
            is_overdue = time.monotonic() > deadline
            if self.has_exception:
                if is_overdue:
                    self.signal_tasks(signal.SIGKILL)
            elif ending := "timeout" if is_overdue else self.requested_end():
                kind, note, number = ENDINGS[ending]
                self.exception(kind, note)
                if ending == "node-failure":
                    # Only Flux has died on that node. Its task gets no signal, and soon has no parent.
                    del self.tasks[1]
                self.signal_tasks(number)
                deadline = time.monotonic() + KILL_TIMEOUT
            elif "exit-on-error" in self.options.setopt:
                self.end_if_a_task_failed()
            pause()
        return max(task.returncode if task.returncode >= 0 else 128 - task.returncode for task in self.tasks)

    def end_if_a_task_failed(self) -> None:
        for rank, task in enumerate(self.tasks):
            if code := task.returncode:
                program = Path(self.options.command[0]).name
                how = f"Exit {code}" if code > 0 else signal.strsignal(-code)
                note = f"{program}: task rank {rank} on host n{rank} failed ({how}) and exit-on-error is set"
                self.exception("exec", note)
                self.signal_tasks(signal.SIGKILL)
                return


def submit(options: argparse.Namespace) -> Path:
    jobs = STATE / "jobs"
    jobs.mkdir(exist_ok=True)
    directory = jobs / f"f{len(os.listdir(jobs)) + 1}"
    directory.mkdir()
    (directory / "options").write_text("\n".join(sys.argv[2:]))
    (directory / "client").write_text(str(os.getpid()))
    (directory / "log").touch()
    if os.fork() == 0:
        os.setsid()
        log = os.open(directory / "log", os.O_WRONLY | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        Job(directory, options).run()
        os._exit(0)
    return directory


def attach(job: Path, shows_events: bool) -> int:
    """Prints the job's log until its end, and returns its exit code."""
    was_interrupted = False

    def on_interrupt(*_: object) -> None:
        # Flux forgets the first after two seconds, which would make a test depend on the machine's load.
        nonlocal was_interrupted
        if was_interrupted:
            request_end(job, "interrupt")
        else:
            was_interrupted = True
            say("flux-job: one more ctrl-C within 2s to cancel or ctrl-Z to detach")

    signal.signal(signal.SIGINT, on_interrupt)
    code = 0
    lines_read = 0
    while True:
        for line in (job / "log").read_text().split("\n")[lines_read:-1]:
            lines_read += 1
            name, _, details = line.partition("s: job.")[2].partition(" ")
            if shows_events or name in ["", "exception"]:
                say(line)
            if name == "exception":
                code = 1
            elif name == "finish":
                code = json.loads(details)["status"] >> 8 or code
                if code > 128:
                    say(f"flux-job: task(s) {signal.strsignal(code - 128)}")
            elif name == "clean":
                return code
        pause()


def run(options: argparse.Namespace) -> int:
    # An allocation has no queues.
    if options.queue and (allocated_nodes() or options.queue not in QUEUES):
        sys.exit(f"flux-run: ERROR: Invalid queue '{options.queue}' specified")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    job = submit(options)
    wait_while("slow-to-print")
    if options.verbose:
        say(f"jobid: {job.name}")
    wait_while("slow-to-attach")
    return attach(job, shows_events=options.verbose > 1)


def cancel(job_id: str) -> None:
    job = STATE / "jobs" / job_id
    wait_while("slow-to-cancel")
    if (STATE / "down").exists():
        sys.exit("flux-cancel: ERROR: Unable to connect to Flux: Connection refused")
    if "job.clean" in (job / "log").read_text():
        sys.exit(f"flux-cancel: ERROR: {job_id}: job is inactive")
    request_end(job, "cancel")


def seconds(text: str) -> float:
    return float(text[:-1]) if text.endswith("s") else float(text) * 60


def main() -> None:
    parser = argparse.ArgumentParser(prog="flux")
    commands = parser.add_subparsers(dest="name", required=True)
    runner, allocator = commands.add_parser("run"), commands.add_parser("alloc")
    runner.add_argument("-v", dest="verbose", action="count", default=0)
    runner.add_argument("--ntasks", type=int, default=1)
    runner.add_argument("--gpus-per-task", type=int, default=0)
    runner.add_argument("--time-limit", type=seconds, default=float("inf"))
    runner.add_argument("--setopt", action="append", default=[])
    for name in ["--queue", "--setattr", "--job-name"]:
        runner.add_argument(name)
    for command in [runner, allocator]:
        command.add_argument("-N", "--nodes", type=int, default=1)
        command.add_argument("command", nargs=argparse.REMAINDER)
    commands.add_parser("cancel").add_argument("id")
    commands.add_parser("getattr").add_argument("attribute", choices=["instance-level"])
    commands.add_parser("hostlist").add_argument("-c", choices=["instance"], required=True)

    options = parser.parse_args()
    if options.name == "run":
        sys.exit(run(options))
    elif options.name == "cancel":
        cancel(options.id)
    elif options.name == "alloc":
        os.environ.update(FLUX_URI=f"local:///alloc-of-{options.nodes}", FLUX_ENCLOSING_ID="f0")
        os.execvp(options.command[0], options.command)
    elif options.name == "getattr":
        print(1 if allocated_nodes() else 0)
    else:
        print(allocated_nodes() or SYSTEM_NODES)


if __name__ == "__main__":
    main()
