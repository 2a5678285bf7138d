"""Tell the user what was done to the data, and what training will make of it.

build.py makes the report, a JSON-ready dict, with the numbers from statistics.py and bleu.py.
Everything that shows it works from that dict alone: tables.py chooses the rows, and render.py lays
them out for a terminal or as a page. Apart from the report, summary.py has the lines that are
logged when training starts, and batches.py what `seqdm show` prints.
"""
