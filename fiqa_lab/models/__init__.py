"""The quality methods that the command ``train`` can train, and what they are built from.

To write a method of your own, import what you need from here, as in
``from fiqa_lab.models import PairwiseModel``. ``docs/extending.md`` has worked examples.

To read the code, start with ``model.py``, which holds the base class of every method. A model
learns from a table of training faces (``examples.py``), which ``loading.py`` turns into batches.
``start.py`` gives the network its initial weights. ``regressor.py`` is the default model, which
learns to predict one number for each face.

Each other module is one method, and gives its idea, its paper, and its loss or its training labels.
``pcnet.py`` is the shortest. A method's settings are in ``conf/model/``, and ``shared/`` holds the
training loop and the code that several methods use. ``checks/`` finds the mistakes in a user's own.
"""

from fiqa_lab.models.examples import Examples
from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import Model, ModelInputs
from fiqa_lab.models.regressor import Regressor
from fiqa_lab.models.shared.pairwise import PairwiseModel
from fiqa_lab.models.start import embedding_network

__all__ = [
    "Batch",
    "Examples",
    "Model",
    "ModelInputs",
    "PairwiseModel",
    "Regressor",
    "embedding_network",
]
