"""Gives a recogniser's last feature map as it is before any pooling.

Some recognisers, such as EdgeFace, average that map before their last layer. The map says much more
about a face's quality than its average does.
"""

from fiqa_lab.nets.network import Network, cut_before_pooling
from fiqa_lab.recognizers.recognizer import Recognizer


def with_unpooled_maps(recognizer: Recognizer) -> Recognizer:
    """Returns the recogniser, or a copy whose ``embed`` gives its maps before their pooling."""
    if not recognizer.has_own_network:
        return recognizer
    specs = recognizer.network.module_specs
    backbone = specs["backbone"]
    if not isinstance(backbone, dict) or cut_before_pooling(backbone) == backbone:
        return recognizer
    network = Network(cut_before_pooling(backbone), specs["preprocess"])
    network.backbone.load_state_dict(recognizer.network.backbone.state_dict())
    return Recognizer(network.requires_grad_(False))
