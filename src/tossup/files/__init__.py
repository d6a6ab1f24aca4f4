"""Tables as people save them, for the command. It needs the ``cli`` extra.

Every file, whatever its format and size, goes through these steps in batches of rows.

request                  `Request`: the columns that are wanted, and the options that settle what a file cannot
sources                  from files to sheets, whose formats are in `sheets`, `delimited` and `workbooks`
header, rows             where a sheet's table starts, and which of its rows are data
cells                    a batch's distinct cells, and their shapes
columns                  their values, by the rules in `labels`, `numbers`, `times` and `dates`
totals                   rows, and whole sheets, that are sums of others
parts                    one sheet through all of those, with every row accounted for
reading                  `read`, which puts the sheets together
"""

from tossup.files.reading import Table, read, read_column
from tossup.files.request import Request, Role

__all__ = ["Request", "Role", "Table", "read", "read_column"]
