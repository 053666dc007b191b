"""Records of what made a result: the settings, files, code and data.

By comparing two such records, the package knows whether a stored result still holds, and can tell
the user what has changed. Start with ``fingerprint``, the record of one network or method.
``run_record`` joins those for a whole run, ``differences`` puts changes into words, and ``hashes``
hashes files. ``study_setup`` holds the settings with which a study's parts can be made again.
"""
