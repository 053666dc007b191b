"""One module for each command, with a function ``run`` that carries it out.

A command that takes overrides gets its composed config and its checked options from ``launch``. The
others, such as ``list`` and ``serve``, get the words that follow their name.
"""
