"""Fixtures for the tests in this directory, including those shared from test_chimerge.py."""

import io
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from kit import program
from test_chimerge import run_cli, run_failing_cli, write_file

__all__ = ["run_cli", "run_failing_cli", "write_file"]


@pytest.fixture
def in_process(monkeypatch):
    """Make the kit run `python -c CODE` and `python FILE` without starting a process."""

    def execute_command(command, text, timeout):
        source = command[2] if command[1] == "-c" else Path(command[1]).read_text()
        monkeypatch.setattr(sys, "stdin", io.StringIO(text))
        with redirect_stdout(io.StringIO()) as stdout:
            exec(source, {"__name__": "__main__"})
        return stdout.getvalue().encode()

    monkeypatch.setattr(program, "execute_command", execute_command)
