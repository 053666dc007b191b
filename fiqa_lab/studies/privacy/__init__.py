"""Makes a copy of a study that can be handed on without revealing anything about a person.

Start with ``sharing.py``, which removes paths, names and revealing figures from the results.
``disclosure.py`` decides which groups of people can be shown safely.
"""
