"""The third stage: findings as a table, as text and as a page.

texts          the words for each note
assembly       every grouping and metric in one table
rows           that table's rows, as plain values
remarks        the sentences that go with them; `joins` has those on events, and `chance` counts lucky winners
report         all of that in print
page           the same for a browser, with its `details` and their `charts`
"""
