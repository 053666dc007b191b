"""The one place where a config becomes objects. The code below this layer never sees a config.

Start with ``parts``, whose ``Builder`` every command uses. It makes scorers, recognisers and
detectors through ``factory``, chooses their crops through ``aligners``, and reads the data set
through ``data``. ``method`` builds a trainable method.

The rest record what decides a result, so that a rerun can tell whether anything has changed:
``fingerprints`` and ``source_code`` for one part, and ``records``, ``study_record`` and
``training_record`` for a whole run.
"""
