"""Check any ChiMerge program against the cases in cases/conformance.json, or on a table.

The program runs once per case.  It reads {"values", "labels", "options"} as JSON from standard
input.  Its last output line is {"cuts": [...]}, or {"skip": true} for unsupported options.  If a
case fails, the program is rerun with other max_intervals to find its first wrong merge.

The steps, and their modules in kit/:

  1. Select the cases                     case.py
  2. Run the program on each              program.py
  3. Detect its cut format                cut_format.py
  4. Identify a variant or a known bug    diagnosis.py, confirmation.py and known_bugs.py
  5. Audit its merge sequence             failures.py, audit.py, column.py, record.py, findings.py
  6. Combine steps 3 to 5, and print      analysis.py and report.py
"""

from __future__ import annotations

import argparse
import errno
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from chimerge import POLICIES, STATISTICS
from kit.analysis import build_report
from kit.case import (
    Case,
    build_request,
    build_table_cases,
    get_required_features,
    load_cases,
    override_statistic,
)
from kit.cut_format import LOSSLESS_POSITIONS, CutFormat
from kit.failures import find_failures
from kit.program import (
    LaunchError,
    ProgramError,
    ProgramTimeout,
    Response,
    Runner,
    add_progress_display,
    run_program,
)
from kit.report import format_report

MAX_TIMEOUTS = 3
BROKEN_PIPE_ERRNOS = (errno.EPIPE, errno.EINVAL)  # as after `| head`; Windows reports EINVAL


def select_cases_with_implicit_option(cases: list[Case], option: str, value: str) -> list[Case]:
    """Return the cases compatible with a hard-coded `option` of `value`, without that option."""
    selected: list[Case] = []
    for case in cases:
        options = dict(case["options"])
        if options.pop(option, value) == value:
            selected.append({**case, "options": options})
    return selected


def run_cases(cases: list[Case], runner: Runner) -> list[Response]:
    """Return the responses to the cases that are not skipped.  Stop after MAX_TIMEOUTS timeouts."""
    responses: list[Response] = []
    for case in cases:
        cuts: list[float] | ProgramError | None
        try:
            cuts = runner(build_request(case))
        except ProgramError as error:
            cuts = error
        if cuts is not None:
            responses.append(Response(case, cuts))
        if sum(isinstance(response, ProgramTimeout) for _, response in responses) == MAX_TIMEOUTS:
            print(f"Stopped after {MAX_TIMEOUTS} timeouts; see --timeout.")
            break
    return responses


def print_report(
    responses: list[Response], case_count: int, runner: Runner, position: str = "lower"
) -> int:
    """Print the totals, then the analysis of any failures, and return the exit status."""
    failed_count = len(find_failures(responses, CutFormat(position)))
    passed_count, skipped_count = len(responses) - failed_count, case_count - len(responses)
    print(f"{passed_count} passed, {failed_count} failed, {skipped_count} skipped", flush=True)
    if failed_count:
        print(format_report(build_report(responses, runner, position)))
    return 0 if passed_count and not failed_count else 1


@contextmanager
def handle_termination_signals() -> Iterator[None]:
    """Raise SystemExit on SIGTERM and SIGHUP, so that the running program is killed on the way out.

    The program has its own session, so a signal to the kit's process group does not reach it.  A
    signal that is ignored, as under nohup, stays ignored.
    """
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


@handle_termination_signals()
def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        usage="%(prog)s [options] -- COMMAND",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", nargs="+", metavar="COMMAND")
    parser.add_argument("--policy", choices=POLICIES, help="the program's fixed policy")
    parser.add_argument("--statistic", choices=STATISTICS, help="the program's fixed statistic")
    parser.add_argument(
        "--cuts", choices=LOSSLESS_POSITIONS, help="the program's fixed cut position"
    )
    parser.add_argument(
        "--only", metavar="OPTION,...", help='the supported options, and "missing" for nulls'
    )
    parser.add_argument("--timeout", type=float, default=10, help="seconds per case (default: 10)")
    parser.add_argument("--data", metavar="FILE", help="build the cases from this table's columns")
    parser.add_argument(
        "--label", metavar="COL", help="the table's class column (default: the last)"
    )
    parser.add_argument(
        "--max-intervals", type=int, default=6, metavar="N", help="for that table (default: 6)"
    )
    args = parser.parse_args(argv)
    try:
        cases = (
            build_table_cases(args.data, args.label, args.max_intervals)
            if args.data
            else load_cases()
        )
    except (OSError, ValueError) as error:
        parser.exit(2, f"cannot use {args.data}: {str(error)!r}\n")
    selected = cases
    if args.policy:
        selected = [case for case in selected if case["options"]["policy"] == args.policy]
    if args.cuts:
        selected = select_cases_with_implicit_option(selected, "cuts", args.cuts)
    if args.statistic:
        selected = select_cases_with_implicit_option(selected, "statistic", args.statistic)
        selected = [override_statistic(case, args.statistic) for case in selected]
    if args.only:
        supported_features = {"policy", *args.only.replace("-", "_").split(",")}
        for name in supported_features.difference(*map(get_required_features, load_cases())):
            parser.error(f"--only: no case has the option {name!r}")
        selected = [case for case in selected if get_required_features(case) <= supported_features]
    if isinstance(sys.stdout, io.TextIOWrapper):  # the encoding may not cover a column name
        sys.stdout.reconfigure(errors="backslashreplace")
    runner = partial(run_program, args.command, args.timeout)
    try:
        responses = run_cases(
            selected, add_progress_display(runner, f"case {{}} of {len(selected)}")
        )
        diagnostic_runner = add_progress_display(runner, "diagnosing: run {}")
        status = print_report(responses, len(cases), diagnostic_runner, args.cuts or "lower")
        sys.stdout.flush()
    except LaunchError as error:
        parser.exit(2, f"{error}\n")
    except OSError as error:
        if error.errno not in BROKEN_PIPE_ERRNOS:
            parser.exit(2, f"{error.strerror}\n")
        # Redirect to the null device, so that the flush at exit cannot fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return status


if __name__ == "__main__":
    sys.exit(main())
