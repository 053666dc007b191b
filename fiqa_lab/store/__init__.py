"""What fiqa_lab keeps on disk or on a server: outputs, weights, cached results and MLflow runs.

- ``outputs.py`` is the one way in which files are put in place, replaced or deleted. Start there.
- ``weights.py`` finds or downloads a network's file, and ``checkpoint.py`` and ``layouts.py``
  open it. ``history.py`` holds what it says about its training. ``packs.py`` tells apart the
  networks in one of the library insightface's model packs. ``retired.py`` knows the weights whose
  name has passed to newer ones.
- ``cache.py`` keeps each image's computed results for later runs, and ``conversions.py`` keeps
  networks in the form in which they run without PyTorch.
- ``disk_list.py`` keeps a long list in a temporary file.
- ``tracking.py`` logs to MLflow, and ``paths.py`` keeps this machine's paths out of what is sent.
"""
