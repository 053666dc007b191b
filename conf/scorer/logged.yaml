# @package scorer.logged
about: The scores in a gate's log, which dataset=scores chooses by itself
kind: external
range: the log's
_target_: fiqa_lab.scorers.logged.Logged
