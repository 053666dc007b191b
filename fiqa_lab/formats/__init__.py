"""The formats of the files that fiqa_lab stores, and the code that reads their earlier versions.

Whatever a release has written must still open. So each stored file carries a format number, and
this package converts an earlier format when it is loaded. No other package knows of an earlier
format. Much of this code repeats what a past release did, and so must never change its results.
The folder ``tests/formats`` holds samples that those releases wrote.

Each module covers one kind of file, and can be read alone; ``checkpoint`` is a short one to start
with. Several of them use ``released``, which describes today's objects as release 0.3.0 did.
"""
