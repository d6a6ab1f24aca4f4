"""The third stage: the results as a table, as text and as a page.

note_texts     the words for each note
assembly       every grouping and metric in one table
result_table   that table with its settings, and the ways to pick its rows
remarks        the sentences that go with the numbers
joins          those sentences that are about tables of events
report         the printed report
page           the HTML page
details        the lower part of that page
charts         its intervals and timelines
"""
