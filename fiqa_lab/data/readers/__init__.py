"""One reader for each layout in which a data set is distributed.

Each module shows its layout, and has a function ``read`` that returns a ``Dataset``. A file in
``conf/dataset/`` names that function, and holds its arguments. Start with ``folder``, the simplest.
``shared`` has what several readers need, such as finding files in an unpacked archive.
"""
