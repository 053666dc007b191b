"""Tells the attributes that describe simulated image faults from those that describe people.

The demo and the setting ``degradation`` damage images on purpose, and name each image's fault in
the column ``condition``. A good scorer should reject the damaged images more often. That is no
unequal treatment of anybody, so a study measures such groups but does not audit them.
"""

from fiqa_lab.data.groups import crossed_attributes
from fiqa_lab.studies.protocol import StudyProtocol

#: The column that names each image's simulated fault.
CONDITION_COLUMN = "condition"


def simulated_attributes(protocol: StudyProtocol) -> list[str]:
    """Returns the study's attributes that divide the images by a simulated fault.

    An intersection such as ``sex*condition`` is one of them. In a data set without simulated
    faults, a column called ``condition`` is the user's own, and is audited like any other.
    """
    if not protocol.dataset.has_simulated_faults:
        return []
    return [name for name in protocol.attributes if CONDITION_COLUMN in _columns_of(name)]


def _columns_of(attribute: str) -> list[str]:
    """Returns the columns behind an attribute: ``sex*age:40`` gives ``sex`` and ``age``."""
    return [part.partition(":")[0] for part in crossed_attributes(attribute)]
