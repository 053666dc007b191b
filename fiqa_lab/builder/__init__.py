"""Builds objects from a config, so that the code which computes with them never sees a config.

A config is a command's settings: the YAML files that it uses, with the overrides that the user
typed, such as ``scorer=sdd``. A part is a scorer (a method that rates a face's quality), a
recogniser (a face recognition network) or an aligner (a face detector and a way to crop).

Start reading at ``parts.py``, which has the class ``Builder`` that the commands use. A ``Builder``
makes the parts with ``factory.py`` and ``aligners.py``, and reads the data set with ``data.py``.
``method.py`` builds what is needed to train a scorer, and ``assessors.py`` what Python callers get.

Other modules record what decides a result, so that a rerun can tell whether anything has changed:
``fingerprints.py`` and ``source_code.py`` do so for one part, and ``records.py``,
``study_record.py`` and ``training_record.py`` for a whole run.
"""
