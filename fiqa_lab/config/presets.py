"""Fills in the settings of ``train`` whose defaults depend on the preset.

A *preset* is a named set of a model's settings. The one named ``paper`` is the published recipe,
which is meant for a GPU, and which trains on all the people unless the paper holds some out.
"""

from omegaconf import DictConfig, open_dict

PAPER = "paper"
#: The share of the people that any other preset holds out for validation.
USUAL_HELD_OUT_SHARE = 0.2
#: Under this key, a model's YAML file may give presets their own shares, as in ``{paper: 0.1}``.
HELD_OUT_KEY = "validation_people"


def fill_in_preset_defaults(cfg: DictConfig) -> None:
    """Gives ``validation.people`` and ``workers`` the preset's values, where they are null.

    The config, and so the run's record, then holds the share of people that was really held out.
    """
    is_paper = cfg.preset == PAPER
    with open_dict(cfg):
        own_shares = cfg.model.pop(HELD_OUT_KEY, None) or {}
        if cfg.validation.people is None:
            usual = 0.0 if is_paper else USUAL_HELD_OUT_SHARE
            cfg.validation.people = own_shares.get(cfg.preset, usual)
    if cfg.workers is None:
        cfg.workers = "auto" if is_paper else 0
