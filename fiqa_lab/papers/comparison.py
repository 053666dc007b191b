"""Everything that ``compare`` writes."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

import jinja2

from fiqa_lab.config.options import CompareOptions
from fiqa_lab.data.tables import write_table
from fiqa_lab.errors import UserError, first_few, unknown
from fiqa_lab.papers import typeset
from fiqa_lab.papers.arrange import Cells, arrange
from fiqa_lab.papers.board import Board
from fiqa_lab.papers.collect import alike, entries_of, find_studies
from fiqa_lab.papers.figures import Figures
from fiqa_lab.papers.layout import Layout

FILES = ("table.tex", "table.md", "table.csv", "report.html")


class Comparison:
    """The studies below a folder, as one table."""

    def __init__(self, options: CompareOptions) -> None:
        if options.input is None:
            raise UserError("Set input= to a folder that holds studies, such as a grid's out.")
        self.options = options
        self.found, self.dropped = find_studies(options.input)
        area = options.convention, options.limit
        self.studies = alike(self.found, *area, options.fmr)
        if not (entries := [e for study in self.studies for e in entries_of(study, *area)]):
            raise UserError(f"No scorer has a figure for convention={area[0]} limit={area[1]:g}.")
        cells = arrange(entries)
        names = _new_names(options.names, cells)
        if rows := _chosen("scorer", options.scorers, [scorer for scorer, _ in cells]):
            cells = {key: own for key, own in cells.items() if key[0] in rows}
        self.layout = Layout(Board(cells, options.metric, rows), names)
        self.curves = _chosen("scorer of the table", options.curves, self.layout.board.scorers)

    @property
    def markdown(self) -> str:
        return typeset.markdown(self.layout, self.options.metric == "pauc")

    def notes(self) -> Iterator[str]:
        if unused := [study.folder for study in self.found if study not in self.studies]:
            yield f"Left out, for another FMR or for having no error: {first_few(unused)}."
        if self.dropped:
            yield (
                f"Left out, as their grid no longer lists them: {first_few(self.dropped)}. To have "
                "them back, list them and run the grid again."
            )
        rough = [s.folder for s in self.studies if s.results.about["stand_in_resamples"]]
        if rough:
            yield (
                f"Some studies kept no resamples ({first_few(rough)}). They have no interval of "
                "pAUC, and are tested by a normal approximation of their paired intervals."
            )

    def save(self, draft: Path) -> None:
        tex = typeset.latex(self.layout, self.options.metric == "pauc")
        (draft / "table.tex").write_text(tex, encoding="utf-8")
        (draft / "table.md").write_text(self.markdown, encoding="utf-8")
        write_table(self.layout.tidy(), draft / "table.csv")
        loader = jinja2.FileSystemLoader(Path(__file__).parent)
        page = jinja2.Environment(loader=loader, autoescape=True).get_template("comparison.html")
        text = page.render(
            layout=self.layout,
            notes=list(self.notes()),
            pictures=Figures(self.layout, self.curves).save(draft / "figures"),
            studies=list(self._links()),
        )
        (draft / "report.html").write_text(text, encoding="utf-8")

    def _links(self) -> Iterator[tuple[str, str, str]]:
        for study in self.studies:
            report = Path(os.path.relpath(study.folder / "report.html", self.options.out))
            seed = study.results.about["seed"]
            about = study.results.dataset + ("" if seed is None else f", seed {seed}")
            name = os.path.relpath(study.folder, self.options.input)
            yield name, quote(report.as_posix()), about


def _chosen(what: str, wanted: Sequence[str] | None, known: Sequence[str]) -> list[str]:
    """``serfiq`` stands for each of its variants too."""
    found = []
    for name in wanted or ():
        if not (own := [k for k in known if k == name or k.startswith((f"{name} (", f"{name} ["))]):
            raise unknown(what, name, set(known))
        found += own
    return list(dict.fromkeys(found))


def _new_names(words: Sequence[str], cells: Cells) -> dict[str, str]:
    """From ``OLD=NEW``. The old name may hold ``=`` too, and a variant follows its scorer."""
    scorers = {scorer for scorer, _ in cells}
    known = scorers | {name for _, column in cells for name in column[:2]}
    stems = {name.partition(" (")[0] for name in scorers}
    names = {}
    for word in words:
        if not (fitting := [name for name in known | stems if word.startswith(f"{name}=")]):
            raise unknown("name", word.rpartition("=")[0], known)
        old = max(fitting, key=len)
        names[old] = word[len(old) + 1 :]
    for name in scorers - names.keys():
        if (stem := name.partition(" (")[0]) in names:
            names[name] = names[stem] + name.removeprefix(stem)
    if len({names.get(name, name) for name in scorers}) < len(scorers):
        raise UserError("Two scorers would have the same name. Give each its own.")
    return names
