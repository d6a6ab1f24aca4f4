"""Follow the README in an empty folder, with only what this Python has installed.

readme.py command    run its first `tossup` command, and compare the output with its first block of text
readme.py examples   run its blocks of Python as doctests, with nothing imported for them
"""

import contextlib
import doctest
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

README = Path(__file__).resolve().parents[1] / "README.md"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README.read_text(encoding="utf-8"), re.M | re.S)


def check_command():
    program = Path(sys.executable).with_name("tossup")
    arguments = shlex.split(blocks("sh")[0].partition("&& tossup")[2])
    output = subprocess.check_output([program, *arguments], encoding="utf-8")
    if output != blocks("text")[0]:
        sys.exit(f"The README shows another output than this:\n{output}")


def check_examples():
    os.environ["MPLBACKEND"] = "agg"
    text = "\n".join(block.replace("\n\n", "\n<BLANKLINE>\n") for block in blocks("python"))
    examples = doctest.DocTestParser().get_doctest(text, {}, README.name, str(README), 0)
    result = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples)
    if result.failed or not result.attempted:
        sys.exit(f"{result.failed} of the README's {result.attempted} examples failed")


with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    match sys.argv[1:]:
        case ["command"]:
            check_command()
        case ["examples"]:
            check_examples()
        case _:
            sys.exit(__doc__)
