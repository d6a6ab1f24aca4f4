"""Read tables as people save them, for the command. This needs the ``cli`` extra.

Start with `reading`. Every file, whatever its format and size, goes through these steps in batches of rows.

request       `Request`: the columns that are wanted, and the options that settle what a file leaves ambiguous
sources       opens a file as *sheets*, each of which holds one table. `sheets`, `delimited` and `workbooks` read them
header, rows  find where a sheet's table starts, and which of its rows are data
cells         finds a batch's distinct cells, so that a rule is applied to each only once
columns       turns cells into values, by the rules in `labels`, `numbers`, `times` and `dates`
totals        finds rows, and whole sheets, that are sums of others
parts         takes one sheet through all of those steps, and accounts for every row
reading       `read`, which puts the sheets together

A column's *position* is its index in the sheet, from 0. A *place* is text for a message, such as "line 7 of 'a.csv'".
Arrow has no type stubs, so its arrays and batches are annotated as `Any`.
"""

from tossup.files.reading import Table, read, read_column
from tossup.files.request import Request, Role

__all__ = ["Request", "Role", "Table", "read", "read_column"]
