"""The formats of the files that fiqa_lab stores, and the code that reads their earlier versions.

Whatever a release has written must still open. So most stored files carry a format number, and this
package knows what each earlier format held. Much of this code recomputes what a past release
stored, such as a hash, in order to compare the two. An edit must never change what such code
returns. The folder ``tests/formats`` holds samples that the past releases wrote.

Each module covers one kind of file, and can be read alone. ``checkpoint`` is a short one to start
with. Several use the module ``released``. It takes an object that is in use today, such as a face
detector, and returns the description that release 0.3.0 would have stored for it.
"""
