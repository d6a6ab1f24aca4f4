"""The `tossup` command. Each subcommand is a module that declares its options and builds a result.

compare  counts given as arguments
analyze  a table for `tossup.analyze`, from files that `tossup.files` reads
plan     the questions that a `Design` answers
bandits  what a store holds

The private modules hold what several subcommands share (`_options`), and the parts of `analyze`: its metrics
(`_metrics`), its files of events (`_events`) and the reading and analysing of its files (`_tables`). Heavy packages are
imported inside functions, so that each subcommand loads only what it needs.

`main` prints the result as a table or as JSON, and turns bad input into a message.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from typing import TYPE_CHECKING

from tossup._config import __version__
from tossup._display import printable
from tossup.cli import analyze, bandits, compare, plan
from tossup.cli._options import Once

if TYPE_CHECKING:
    from collections.abc import Sequence

_COMMANDS = {"compare": compare, "analyze": analyze, "plan": plan, "bandits": bandits}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. Bad input gives a message and exit status 2."""
    parser = argparse.ArgumentParser(prog="tossup", description="Bayesian A/B/n tests, computed exactly.")
    parser.add_argument("--version", action="version", version=f"tossup {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.register("action", None, Once)  # This replaces the default action of every option.
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print JSON instead of a table")
    options = parser.parse_args(argv)
    try:
        result = _COMMANDS[options.command].run(options)
    except (ValueError, TypeError) as error:
        print(f"tossup {options.command}: error: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130  # Shells give this status to a command that Ctrl-C ended.
    text = json.dumps(result.to_dict(), indent=2, allow_nan=False) if options.json else str(result)
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # The reader has seen enough, as `head` does. Python must not flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
