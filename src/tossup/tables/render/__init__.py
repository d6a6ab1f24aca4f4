"""The third stage: findings as a table, as text and as a page.

texts          the words for each note
assembly       every grouping and metric in one table
report         its rows, and how they read; `chance` counts the winners that luck would give
page, charts   the same for a browser
"""
