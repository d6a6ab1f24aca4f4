"""Tables as people save them, for the command. It needs the ``cli`` extra.

request          `Request`: the columns that are wanted, and the options that settle what a file cannot
sources          from files, in any format, to sheets of rows, which are in `sheets` and `workbooks`
layout           where a sheet's table is, and which of its rows are data
numbers, dates   how a whole column is written, and its values
labels           names that are missing, totals, or one variant spelt two ways
audit            rows that would be lost, or counted twice
careful          all of those in turn, which gives a clean table or names the fault and its line
plain            the short cut for large files that need none of it
reading          `read`, which takes one way or the other
"""

from tossup.files.reading import read, read_column
from tossup.files.request import Request, Role

__all__ = ["Request", "Role", "read", "read_column"]
