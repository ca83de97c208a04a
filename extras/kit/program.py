"""Run the program under test, and parse its response."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from tempfile import TemporaryFile
from typing import IO, NamedTuple, Optional

from kit.case import Case, Request, count_distinct_values

MAX_OUTPUT_BYTES = 2**20
POLL_SECONDS = 0.002
SMALL_CASE_MAX_VALUES = 10  # a case up to this size may finish after the deadline
MAX_RUNS = 500

# Returns the cuts, or None for a skip; raises ProgramError.
Runner = Callable[[Request], Optional[list[float]]]


class ProgramError(Exception):
    """The program crashed, or its output is invalid."""


class ProgramTimeout(ProgramError):
    """The program exceeded the timeout."""


class LaunchError(Exception):
    """The operating system could not start the program."""


class Response(NamedTuple):
    """A case, and the program's cuts for it or the error that it caused."""

    case: Case
    output: list[float] | ProgramError

    @property
    def cuts(self) -> list[float] | None:
        return None if isinstance(self.output, ProgramError) else self.output


def run_program(command: list[str], timeout: float, request: Request) -> list[float] | None:
    return parse_response(execute_command(command, json.dumps(request), timeout))


class CachingRunner:
    """Runs the program only once for each successful request, and keeps the responses."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.cuts_by_request: dict[str, list[float] | None] = {}

    def __call__(self, request: Request) -> list[float] | None:
        text = json.dumps(request)
        if text not in self.cuts_by_request:
            self.cuts_by_request[text] = self.runner(request)
        return self.cuts_by_request[text]

    def iter_runs(self) -> Iterator[tuple[Request, list[float]]]:
        """Yield each request that returned cuts, with those cuts."""
        for text, cuts in self.cuts_by_request.items():
            if cuts is not None:
                yield json.loads(text), cuts


def add_progress_display(runner: Runner, status: str) -> Runner:
    """Wrap `runner` to display `status` on a terminal, with the run number in its {} field."""
    runs = count(1)

    def run_with_progress(request: Request) -> list[float] | None:
        line = status.format(next(runs))
        print(line, end="\r", file=sys.stderr, flush=True)
        try:
            return runner(request)
        finally:
            print(" " * len(line), end="\r", file=sys.stderr, flush=True)

    return run_with_progress if sys.stderr.isatty() else runner


class BudgetedRunner:
    """Runs a program until MAX_RUNS runs or `seconds` have elapsed, or one run times out."""

    def __init__(self, runner: Runner, seconds: float) -> None:
        self.runner = runner
        self.remaining_runs = MAX_RUNS
        self.deadline = time.monotonic() + seconds

    def is_exhausted(self) -> bool:
        return self.remaining_runs <= 0 or time.monotonic() > self.deadline

    def request_cuts(self, request: Request) -> list[float] | None:
        """Return the program's cuts, or None for a skip, an error or an exhausted budget."""
        may_finish = (
            self.remaining_runs > 0 and count_distinct_values(request) <= SMALL_CASE_MAX_VALUES
        )
        if self.is_exhausted() and not may_finish:
            return None
        self.remaining_runs -= 1
        try:
            return self.runner(request)
        except ProgramTimeout:
            self.remaining_runs = 0
        except ProgramError:
            pass
        return None


def execute_command(command: list[str], text: str, timeout: float) -> bytes:
    """Run `command` with `text` as input, and return its output, limiting time and size.

    Output goes to files, because a pipe would stay open while any child process holds it.
    """
    with TemporaryFile() as source, TemporaryFile() as out, TemporaryFile() as err:
        source.write(text.encode())
        source.seek(0)
        try:
            process = subprocess.Popen(
                command, stdin=source, stdout=out, stderr=err, start_new_session=True
            )
        except OSError as error:
            raise LaunchError(f"cannot run {command[0]}: {error.strerror}") from None
        try:
            wait_for_exit(process, [out, err], timeout)
        finally:
            kill_process_group(process)
        out.seek(0)
        err.seek(0)
        stdout, stderr = out.read(MAX_OUTPUT_BYTES), err.read(MAX_OUTPUT_BYTES)
    if MAX_OUTPUT_BYTES in (len(stdout), len(stderr)):
        raise ProgramError("output of one megabyte or more")
    if process.returncode:
        text = stderr.decode(errors="replace").strip()
        raise ProgramError(f"exit status {process.returncode}: {truncate_middle(text)}")
    return stdout


def wait_for_exit(
    process: subprocess.Popen[bytes], outputs: list[IO[bytes]], timeout: float
) -> None:
    """Wait until `process` exits or exceeds the output limit.  Raise ProgramTimeout on timeout."""
    deadline = time.monotonic() + timeout
    while process.poll() is None:
        if any(os.fstat(output.fileno()).st_size >= MAX_OUTPUT_BYTES for output in outputs):
            return
        if time.monotonic() > deadline:
            raise ProgramTimeout(f"timed out after {timeout:g} seconds")
        time.sleep(POLL_SECONDS)


def kill_process_group(process: subprocess.Popen[bytes]) -> None:
    """Kill `process` and, where the operating system allows, its descendants."""
    with suppress(OSError):
        if sys.platform != "win32":
            os.killpg(process.pid, signal.SIGKILL)
        elif process.poll() is None:
            subprocess.run(["taskkill", "/f", "/t", "/pid", str(process.pid)], capture_output=True)
    process.kill()
    process.wait()


def truncate_middle(text: str, edge_length: int = 400) -> str:
    """Return `text`, or only its first and last `edge_length` characters if it is longer."""
    return (
        text if len(text) <= 2 * edge_length else f"{text[:edge_length]} ... {text[-edge_length:]}"
    )


def parse_response(stdout: bytes) -> list[float] | None:
    """Return the cuts in `stdout`, or None for a skip.  Debug output may precede the response."""
    _, _, last_line = stdout.strip().rpartition(b"\n")
    for text in last_line, stdout:  # pretty-printed JSON spans several lines
        with suppress(ValueError, KeyError, AttributeError, RecursionError):
            response = json.loads(text)
            if response.get("skip"):
                return None
            cuts = response["cuts"]
            if isinstance(cuts, list) and all(type(cut) in (int, float) for cut in cuts):
                return cuts
    raise ProgramError(f'expected {{"cuts": [numbers]}} as the last line, got {last_line[:100]!r}')
