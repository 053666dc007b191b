"""The formats of the files that fiqa_lab stores, and the code that reads their earlier versions.

Whatever a release has written must still open. So most stored files carry a format number, and this
package knows what each earlier format held. Much of this code repeats what a past release did, and
so must never change its results. The folder ``tests/formats`` holds samples that those releases
wrote.

Each module covers one kind of file, and can be read alone. ``checkpoint`` is a short one to start
with. Several use ``released``, which describes today's objects in the way that release 0.3.0 did,
so that they can be compared with what that release stored.
"""
