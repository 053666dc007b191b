"""One module for each command, with a function ``run`` that carries it out.

Most commands take ``key=value`` settings through Hydra. The package ``launch`` calls their ``run``
with ``cfg``, the whole config, and ``options``, the command's own settings after their types are
checked. The other commands, such as ``list`` and ``serve``, get the words that follow their name.
"""
