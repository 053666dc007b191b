"""What can be worked out from a copy for sharing, by reading it and by subtraction."""

import html
import json
import re
import shutil
import zipfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from fiqa_lab.report.study_report import study_answer
from fiqa_lab.store import checkpoint
from fiqa_lab.store.tracking import MlflowTracker
from fiqa_lab.studies.privacy.disclosure import choose_disclosure
from fiqa_lab.studies.privacy.sharing import for_sharing
from fiqa_lab.studies.results import Results

PEOPLE = 120
PERSON = np.arange(PEOPLE)
HALVES = np.where(PERSON % 2, "south", "north").astype(object)


@pytest.fixture
def as_server(mlflow, monkeypatch):
    """Has the test's store taken for a server's."""
    monkeypatch.setattr("fiqa_lab.store.tracking._on_this_machine", lambda _: False)
    return mlflow


@pytest.fixture(autouse=True)
def _no_figures(monkeypatch):
    """They are drawn from the tables that these tests read, and take most of the time."""
    monkeypatch.setattr("fiqa_lab.report.drawing.Chart.save", lambda *_: None)
    monkeypatch.setattr("fiqa_lab.report.drawing.Chart.for_page", lambda c: {"caption": c.caption})


def changed(labels, **people):
    """The labels, with those of some people replaced. ``none`` takes theirs away."""
    labels = labels.copy()
    for label, rows in people.items():
        labels[rows] = "" if label == "none" else label
    return labels


def data(folder=Path(), marked_down=PERSON % 2, named=True, **columns):
    """Two images a person, with a matcher's results and a score that marks some people down."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    first = 2 * PERSON
    quality = rng.normal(size=2 * PEOPLE) - 1.2 * np.repeat(marked_down, 2)
    worse = np.minimum(quality[first], quality[first + 1])
    mated = {
        "a": first,
        "b": first + 1,
        "mated": 1,
        "similarity": 2 + worse + rng.normal(size=PEOPLE),
    }
    others = {"a": first, "b": np.roll(first, 2), "mated": 0, "similarity": rng.normal(size=PEOPLE)}
    pd.concat(map(pd.DataFrame, (mated, others))).to_csv(folder / "p.csv", index=False)
    pd.DataFrame({"q": quality}).to_csv(folder / "q.csv", index_label="image")
    columns |= {"identity": PERSON} if named else {}
    labels = pd.DataFrame({name: np.repeat(values, 2) for name, values in columns.items()})
    labels.to_csv(folder / "labels.csv", index_label="image")
    files = f"dataset.path={folder}/p.csv", f"dataset.attributes={folder}/labels.csv"
    settings = "erc.fmr=0.2", "erc.resamples=20"
    return "dataset=comparisons", *files, f"scorer.file.path={folder}/q.csv", *settings


def words_of(path):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", Path(path).read_text())).split())


def shared_study(run, groups, **settings):
    """The full results, the copy for sharing, and the words of the report for sharing."""
    run("eval", *data(**settings), f"groups={groups}", "report.faces=false", "out=o")
    full = Results.load(Path("o"))
    return full, for_sharing(full), words_of("o/report.html")


def isolated(known, person):
    """By brute force: two people outside whom some combination of the known sets is zero."""
    known = np.array(known, float).T
    rank = np.linalg.matrix_rank(known)
    for two in combinations(np.unique(person), 2):
        if np.linalg.matrix_rank(known[~np.isin(person, two)]) < rank:
            return two
    return None


def known_sets(shared, images):
    """The sets of images whose number of rejections a copy gives."""
    known = [np.ones(len(images))]
    for name, table in shared.tables.items():
        if name in ("verification", "gaps", "reasons", "remedies", "fairness"):
            rows = table[table["group"] != "all"].drop_duplicates(["attribute", "group"])
            known += [images[row.attribute] == row.group for row in rows.itertuples()]
    compared = shared.tables["gaps"].dropna(subset=["rate_others", "ratio", "ratio_low"], how="all")
    shares = shared.tables["fairness"].query("measure == 'share'")
    return known + [images[name] != "" for name in {*compared["attribute"], *shares["attribute"]}]


SEX = np.where(PERSON < 60, "f", "m").astype(object)
CASES = {
    "a group of one": ("[site]", {"site": changed(HALVES, lone=[0])}),
    "beside unlabelled people": ("[site]", {"site": changed(HALVES, lone=[0], none=range(1, 9))}),
    "one unlabelled person": ("[site]", {"site": changed(HALVES, none=[0])}),
    "an intersection": (
        "[site,sex,site*sex]",
        {"site": changed(HALVES, east=[0, 1, 2, 3, 4, 61]), "sex": SEX},
    ),
    "columns that nearly agree": (
        "[site,desk]",
        {"site": HALVES, "desk": changed(HALVES, south=0)},
    ),
}


@pytest.mark.parametrize("named", [True, False], ids=["identities", "pairs alone"])
@pytest.mark.parametrize("case", CASES)
def test_no_subtraction_leaves_one_or_two_people(case, named, run):
    groups, columns = CASES[case]
    full, shared, words = shared_study(run, groups, named=named, **columns)
    images = full.tables["images"]
    person = images["image"].astype(int) // 2
    assert isolated(known_sets(full, images), person)
    assert not isolated(known_sets(shared, images), person)
    assert (
        re.search("images labelled “?south", words) and "gap is statistically significant" in words
    )
    assert not re.search(r"\b(nan|lone)\b", words)
    assert "against 0% of" not in words or (shared.tables["gaps"]["rate_others"] == 0).any()


def test_random_labels_against_brute_force():
    rng = np.random.default_rng(0)
    for _ in range(60):
        person = np.repeat(np.arange(12), rng.integers(1, 4, 12))
        labels = pd.DataFrame(
            {
                "site": rng.choice(["a", "b", "c", ""], 12, p=[0.5, 0.3, 0.1, 0.1])[person],
                "sex": rng.choice(["f", "m"], 12)[person],
                "light": rng.choice(["day", "night"], len(person)),
            }
        )
        for other in ("sex", "light"):
            both = labels["site"] + " & " + labels[other]
            labels[f"site*{other}"] = both.where(labels["site"] != "", "")
        sets = {(a, g): labels[a] == g for a in labels for g in labels[a].unique() if g}
        people = {group: len(set(person[members])) for group, members in sets.items()}
        allowed = choose_disclosure(labels, person, {("all", "all"): 12} | people)
        known = [
            np.ones(len(person)),
            *(labels[name] != "" for name in allowed.compared_attributes),
        ]
        known += [sets[group] for group in sets.keys() & allowed.groups]
        assert not isolated(known, person)
        for group in sets.keys() - allowed.groups:  # and nothing is hidden without need
            assert people[group] < 3 or isolated([*known, sets[group]], person)


def test_nothing_is_withheld_where_nobody_stands_out(run):
    full, shared, words = shared_study(run, "[site,sex,site*sex]", site=HALVES, sex=SEX)
    for name, table in full.tables.items():
        assert shared.tables[name].to_csv(index=False) == table.to_csv(index=False)
    assert "this copy" not in words.lower()


def test_the_others_are_not_named_after_the_one_that_is_left(run):
    site = changed(HALVES, lone=[0], east=[2, 4, 6])
    full, shared, words = shared_study(run, "[site]", site=site)
    row = full.tables["gaps"].query("group == 'south' and discard == 0.2").iloc[0]
    assert f"against {row['rate_others']:.1%} of those with another label" in words
    assert set(shared.tables["verification"]["group"]) == {"all", "north", "south"}


def test_a_trend_does_not_give_a_hidden_groups_rate(run):
    level = changed((1 + PERSON // 40).astype(object), **{"4": [119], "5": [117, 118]})
    full, shared, words = shared_study(run, "[level]", level=level, marked_down=PERSON / 60)
    assert full.tables["trends"]["slope"].notna().all()
    assert shared.tables["trends"].filter(like="slope").isna().all(axis=None)
    assert "trend by “level”: on average, the higher the number, the more images q" in words


def test_a_gap_of_a_hidden_group_is_not_denied(run):
    run("eval", *data(site=HALVES), "groups=[site]", "out=o")
    results = Results.load(Path("o"))
    del results.tables["images"]  # so that no group can be shown to be safe
    sections = study_answer(for_sharing(results)).sections
    text = " ".join(paragraph for paragraphs in sections.values() for paragraph in paragraphs)
    assert "q has a statistically significant gap by site" in text
    assert "ask for the full results" in text
    assert "No groups of people were compared" not in text and "south" not in text


def test_a_gap_still_lies_in_the_photographs_when_groups_are_hidden(run, shots):
    for number in range(36):
        photo = shots[number % 9][0][number // 9 :]
        Image.fromarray(photo // 128 if number % 2 else photo).save(f"{number}.png")
    desks = ["lone", *["dim", "lit"] * 17, "dim"]
    table = pd.DataFrame({"image": [f"{n}.png" for n in range(36)], "desk": desks})
    table.to_csv("faces.csv", index=False)
    run("calibrate", "input=.", "target.discard=0.45")
    words = "dataset=table", "dataset.path=faces.csv", "calibration=calibration.json"
    printed = run("eval", *words, "groups=[desk]", "report.faces=false", "out=o")
    in_full = re.search(
        r"[\w ]+ of the gap lies .*? chiefly darkness\.", " ".join(printed.split())
    )[0]
    shared = words_of("o/report.html")
    assert in_full in shared and "Start with those that got no score" in shared
    assert not re.search(r"\b(lit|lone)\b", shared)


def test_errors_that_are_one_persons_are_withheld(run):
    words = data(site=changed(HALVES, east=[0, 1, 2]))
    pairs = pd.read_csv("p.csv")
    pairs.drop(index=[1, 2]).to_csv("p.csv", index=False)  # two of the three keep one image
    pd.read_csv("labels.csv").drop(index=[3, 5]).to_csv("labels.csv", index=False)
    run("eval", *words, "groups=[site]", "report.faces=false", "out=o")
    run("calibrate", *words, "groups=[site]", "target.discard=0.2")
    full = Results.load(Path("o"))
    assert full.tables["verification"].query("group == 'east'")["mated"].item() == 1
    tables = for_sharing(full).tables
    effects = pd.DataFrame(json.loads(Path("calibration.json").read_text())["effects"])
    for table, column in ((tables["verification"], "fnmr"), (effects, "fnmr_before")):
        rates = table.set_index("group")[column]
        assert np.isnan(rates["east"]) and rates[["north", "south"]].isna().sum() == 1
    rows = tables["fairness"].query("group == 'east'").dropna(subset="value")
    measures = set(rows["measure"])
    assert "discarded" in measures and not measures & {"fnmr", "total_failure"}


def test_a_bins_name_holds_no_rare_value(run):
    age = np.r_[17, 20 + PERSON[1:-1] // 10, 97]
    dept = np.where(PERSON % 2, "R & D", "20 to 29")
    groups = "[age,age:25:30,height,dept*age]"
    full, shared, words = shared_study(run, groups, age=age, dept=dept, height=150.5 + PERSON)
    assert {"17 to 22", "29 to 97"} <= set(full.tables["verification"]["group"])
    names = shared.tables["verification"].groupby("attribute")["group"].agg(list)
    assert names["age"] == ["up to 22", "23 to 25", "26 to 28", "29 or more"]
    assert names["age:25:30"] == ["under 25", "25 to 29", "30 or more"]
    assert names["height"] == [f"height bin {number}" for number in (1, 2, 3, 4)]
    assert {"20 to 29 & up to 22", "R & D & 29 or more"} <= set(names["dept*age"])
    assert not re.search(r"\b17 to 2|\b(29|30) to 97|150\.5|269\.5", words)


def test_a_calibration_and_its_bundle_hold_no_group_of_one(run, people, tmp_path):
    shutil.copytree(people, root := tmp_path / "Homefolder/set")
    homes = ["north"] * 5 + ["south"] * 3 + ["Nowhereland"]
    rows = [f"p{n},{homes[n]},{97.125 if n == 8 else 20 + n}" for n in range(9)]
    (root / "identities.csv").write_text("\n".join(["identity,home,age", *rows]))
    words = f"dataset.root={root}", "recognizer=tiny", "groups=[home,age:25]", "erc.resamples=20"
    printed = run("calibrate", *words, "target.discard=0.25")
    assert "home: Nowhereland" in printed and "25 to 97.125" in printed
    saved = Path("calibration.json").read_text()
    groups = [row["group"] for row in json.loads(saved)["effects"]]
    assert groups == ["all", "north", "under 25", "25 or more"]
    run("export", "calibration=calibration.json", "out=gate.zip")
    with zipfile.ZipFile("gate.zip") as bundle:
        everything = saved.encode() + b"".join(map(bundle.read, bundle.namelist()))
    for word in ("Nowhereland", "97.125", "Homefolder", str(Path(__file__).parents[1])):
        assert word.encode() not in everything


def test_a_checkpoint_holds_no_edge_of_a_bin(run, shots):
    table = pd.DataFrame({"image": [f"{n}.png" for n in range(80)], "identity": np.arange(80) // 2})
    table["age"] = np.where(table["identity"] == 39, 97.125, 20 + table["identity"])
    for number, name in enumerate(table["image"]):
        Image.fromarray(shots[number % 9][0][number // 9 :]).resize((112, 112)).save(name)
    table.to_csv("faces.csv", index=False)
    words = "dataset=table", "dataset.path=faces.csv", "aligner=none", "recognizer=tiny"
    run("train", *words, "model.epochs=1", "model.epoch_size=8", "model.equalize=[age:40]", "out=m")
    made = checkpoint.read(Path("m/model.ckpt"))["provenance"]
    assert list(made["equalized"]["age:40"]) == ["under 40", "40 or more"]
    assert "97.125" not in Path("m/labels.json").read_text()


def received(client):
    """Everything in the store but where it keeps its own files."""
    runs = [(r.info.run_name, r.data.to_dictionary(), r.inputs) for r in client.runs()]
    files = [path for r in client.runs() for path in artifacts(r).rglob("*") if path.is_file()]
    return repr(runs).encode() + b"".join(path.read_bytes() for path in files)


def artifacts(stored_run):
    return Path(stored_run.info.artifact_uri.removeprefix("file://"))


def test_the_local_store_keeps_paths_and_a_shared_report_has_none(run, mlflow, tmp_path):
    words = data(tmp_path / "Homefolder", site=HALVES)
    run("eval", *words, "groups=[site]", "report.faces=false", "out=o")
    assert "Homefolder" not in Path("o/report.html").read_text()
    for each in mlflow.runs():
        assert "Homefolder/p.csv" in each.info.run_name
        assert each.data.params["dataset.path"] == f"{tmp_path}/Homefolder/p.csv"


def test_downloaded_studies_load_and_are_compared(run, as_server, tmp_path, monkeypatch):
    monkeypatch.setattr("fiqa_lab.papers.figures.PaperFigures.save", lambda *_: [])
    monkeypatch.setattr("fiqa_lab.papers.score_results.ScoreResults.save_figures", lambda *_: {})
    for name, step in (("Homefolder1", 2), ("Homefolder2", 3)):
        words = data(tmp_path / name, PERSON % step, site=changed(HALVES, lone=[0]))
        for seed in (0, 1):
            run("eval", *words, "groups=[site]", f"seed={seed}", f"out=local/{step}/{seed}")
    assert b"Homefolder" not in received(as_server)
    for each in as_server.runs():
        if (artifacts(each) / "study.json").exists():
            shutil.copytree(artifacts(each), last := f"downloaded/{each.info.run_id}")
    tables = []
    for folder in ("local", "downloaded"):
        run("compare", f"input={folder}", f"out={folder}_table")
        table = pd.read_csv(f"{folder}_table/table.csv").sort_values("value")
        tables.append(table[["scorer", "seeds", "value"]].reset_index(drop=True))
    pd.testing.assert_frame_equal(*tables)
    run("log", last)
    assert "by_site/south/discard_ratio/0.2" in as_server.runs()[0].data.metrics


@pytest.mark.parametrize("sample", ["1/study", "1/named_study", "2/study", "3/study", "4/study"])
def test_a_stored_study_is_sent_without_its_paths(sample, run, as_server):
    shutil.copytree(Path(__file__).parent / "formats" / sample, "o")
    manifest = json.loads(Path("o/study.json").read_text())
    manifest["dataset"] = "Username/faces (simulated faults)"
    record = {"parts": [{"files": {"/home/Username/a.pt": ["C:\\Users\\Username"]}}]}
    manifest["about"] = manifest.get("about", {}) | {"title": None, "record": record}
    Path("o/study.json").write_text(json.dumps(manifest))
    run("log", "o")
    assert b"Username" not in received(as_server) and b"Nowhereland" not in received(as_server)
    assert as_server.runs()[0].data.params["dataset"].endswith(" (simulated faults)")


def test_every_way_to_write_a_path(as_server):
    paths = ["/home/Username", "/home/j.Username", "~Username/a", "../Username/a.csv"]
    paths += ["C:\\Users\\Username", "\\\\host\\Username", "file:///home/Username/x"]
    paths += ["/home/Jo Username", "/home/O'Username, Jo/a.pt", "sqlite:////home/Username/m.db"]
    kept = ["runs/sdd/model.ckpt", "https://example.org/a/b", "a / b", "auc_n/fixed/0.2", "1/2"]
    with MlflowTracker().run("train (start=/home/Jo Username/m.ckpt, lr=1) | set") as tracked:
        tracked.log_params({f"path{n}": path for n, path in enumerate(paths)})
        tracked.log_params({f"kept{n}": text for n, text in enumerate(kept)})
        tracked.log_params(
            {"nested": {"a": [(Path("/home/Username"),)]}, "file": "/a/Username/q.csv"}
        )
    (stored,) = as_server.runs()
    params = stored.data.params
    assert b"Username" not in received(as_server) and stored.info.run_name.endswith("lr=1) | set")
    assert len({params[f"path{n}"] for n in range(len(paths))}) == len(paths)
    assert [params[f"kept{n}"] for n in range(len(kept))] == kept
    assert params["file"].endswith("/q.csv")


def test_a_checkpoints_provenance_is_sent_without_its_paths(as_server):
    record = {"parts": {"model": {"settings": {"tables": "/home/Username/tables"}}}}
    made = {"provenance": {"seed": 3}, "record": record, "recipe": {"record": record}}
    weights = {"w": torch.arange(3.0)}
    checkpoint.save(Path("model.ckpt"), trained_on=np.arange(2), state_dict=weights, **made)
    with MlflowTracker().run("train") as tracked:
        tracked.log_file(Path("model.ckpt"))
    sent = checkpoint.read(artifacts(as_server.runs()[0]) / "model.ckpt")
    assert b"Username" not in received(as_server) and sent["provenance"]["seed"] == 3
    assert sent["state_dict"]["w"].equal(weights["w"]) and sent["trained_on"].tolist() == [0, 1]


def test_a_run_that_was_sent_a_path_before_can_be_resumed(as_server):
    tracker = MlflowTracker()
    earlier = as_server.create_run(tracker.experiment).info.run_id
    as_server.log_param(earlier, "dataset.title", "Username/faces")
    with tracker.run("train", resume=earlier) as tracked:
        tracked.log_params({"dataset.title": "own data", "seed": 0})
    assert as_server.get_run(earlier).data.params["seed"] == "0"
