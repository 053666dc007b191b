"""Measures the versions of Swift, and writes the tables of ``checkpoints/swift.md``.

Run it as ``python -m experiments.swift.run``. If you name models or parts, the tables are only
printed. ``README.md`` says what each part measures.
"""

import argparse
from pathlib import Path

from experiments.common import fill_blocks, markdown_table
from experiments.swift import costs, discards, portraits, real_faults, recognition, simulated_faults
from experiments.swift.models import CHECKPOINTS, Model
from experiments.swift.rows import Blocks, as_table, summary

PAGE = CHECKPOINTS / "swift.md"
BUNDLED_MODELS = [Model("swift"), Model("swift_open"), Model("swift_v2")]
PARTS = {
    "real_faults": real_faults.measure,
    "simulated_faults": simulated_faults.measure,
    "portraits": portraits.measure,
    "discards": discards.measure,
    "recognition": recognition.measure,
    "costs": costs.measure,
}


def parse_arguments() -> argparse.Namespace:
    """Returns the command line's ``models``, ``parts`` and ``page``."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        type=Model.parse,
        default=BUNDLED_MODELS,
        metavar="NAME[=CHECKPOINT]",
        help="a bundled scorer, or a named checkpoint. The others are compared with the last",
    )
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument(
        "--page", type=Path, help="write the tables into this copy of the model card"
    )
    arguments = parser.parse_args()
    if len({model.name for model in arguments.models}) < len(arguments.models):
        parser.error("Each model needs a name of its own.")
    for model in arguments.models:
        if not model.file.is_file():
            parser.error(f"There is no checkpoint {model.file}.")
    return arguments


def main() -> None:
    """Runs the chosen parts, and prints each table. A whole default run also rewrites the card."""
    arguments = parse_arguments()
    models = arguments.models
    is_whole = set(arguments.parts) == set(PARTS)
    tables = {}

    def report(new_blocks: Blocks) -> None:
        """Prints the tables, and keeps them for the page."""
        for name, rows in new_blocks.items():
            tables[name] = markdown_table(as_table(rows, models[-1].name))
            print(f"<!-- {name} -->\n{tables[name]}", flush=True)

    blocks: Blocks = {}
    for part in arguments.parts:
        measured = PARTS[part](models)
        report(measured)
        blocks |= measured
    if is_whole:
        report({"summary": summary(blocks)})
    if arguments.page:
        fill_blocks(arguments.page, **tables)
    elif is_whole and models == BUNDLED_MODELS:
        fill_blocks(PAGE, **tables)


if __name__ == "__main__":
    main()
