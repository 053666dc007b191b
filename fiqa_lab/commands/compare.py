"""``compare``: the studies below a folder, as a paper's table and figures."""

from omegaconf import DictConfig

from fiqa_lab.config import checks
from fiqa_lab.config.options import CompareOptions
from fiqa_lab.papers.comparison import FILES, Comparison
from fiqa_lab.report.terminal import say
from fiqa_lab.store.outputs import folder_output


def run(cfg: DictConfig) -> None:
    options = checks.options(CompareOptions, cfg)
    comparison = Comparison(options)
    with folder_output(options.out, "comparison", FILES, options.overwrite, list) as output:
        comparison.save(output.draft)
        output.publish()
    print(f"\n{comparison.markdown}")
    for note in comparison.notes():
        say(note, "Note: ")
    print(f"Wrote the tables and figures to {options.out}.")
    print(f"Report: {(options.out / 'report.html').resolve()}")
