"""``score``: one scorer's results for an image, a folder or a list of paths."""

from pathlib import Path

from omegaconf import DictConfig

from fiqa_lab.data.tables import write_table
from fiqa_lab.errors import UserError
from fiqa_lab.pipeline.inputs import from_input
from fiqa_lab.pipeline.pipeline import is_main_process
from fiqa_lab.pipeline.scoring import best_of_each_folder, score_images
from fiqa_lab.store.outputs import claim_file


def run(cfg: DictConfig) -> None:
    dataset = from_input(cfg.input)
    if cfg.contact_sheet and Path(cfg.contact_sheet).suffix.lower() not in (
        ".jpg",
        ".jpeg",
        ".png",
    ):
        raise UserError("contact_sheet must be a .jpg or .png file.")
    if is_main_process():
        for name in filter(None, (cfg.out, cfg.contact_sheet)):
            claim_file(name, cfg.overwrite)
    scored = score_images(dataset, cfg)
    if not is_main_process():
        return

    table = scored.table
    if table["score"].isna().all():
        raise scored.pipeline.detect(scored.aligner).nothing_scored()
    write_table(best_of_each_folder(table) if cfg.best else table, Path(cfg.out))
    counts = ", ".join(f"{n:,} {status}" for status, n in table["status"].value_counts().items())
    print(f"Wrote {cfg.out}: {counts}. Higher is better.")
    if table["score"].count() > 9 and table["score"].nunique() == 1:
        print("Every face has the same score: check the images and the scorer's weights.")
    if scored.reference:
        print(f"Percentiles are against {scored.reference['name']}.")
    if "accept" in table:
        print(f"Accepted: {table['accept'].sum():,} of {len(table):,}.")
    if cfg.contact_sheet:
        from fiqa_lab.report.faces import contact_sheet  # brings in matplotlib

        contact_sheet(
            scored.pipeline, scored.aligner, table["score"].to_numpy(), Path(cfg.contact_sheet)
        )
        print(f"Contact sheet: {cfg.contact_sheet}")
