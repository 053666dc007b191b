"""The one place where a config becomes objects. The code below this layer never sees a config.

A config is a command's settings: the YAML files that it uses, with the overrides that the user
typed, such as ``scorer=sdd``. A part is a scorer (a method that rates a face's quality), a
recogniser (a face recognition network) or an aligner (a face detector and a way to crop).

Start with ``parts``, whose ``Builder`` the commands use. It makes the parts through ``factory`` and
``aligners``, and reads the data set through ``data``. ``method`` builds a quality method that is to
be trained.

Other modules record what decides a result, so that a rerun can tell whether anything has changed:
``fingerprints`` and ``source_code`` for one part, and ``records``, ``study_record`` and
``training_record`` for a whole run.
"""
