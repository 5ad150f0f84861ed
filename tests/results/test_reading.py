"""Runs, studies and logs as frames."""

import importlib
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import synclab
from program import HOSTILE_NAME, ROOT, result, run
from synclab.pack import pack


def test_a_run_has_the_tables_of_its_file_and_the_figures_of_show(training):
    path = min(training.glob("ring*.h5"))
    loaded = synclab.load(path)
    shown = result("show", path)
    assert {key: loaded.summary[key] for key in shown if key != "file"} | {
        "file": str(path)
    } == shown
    with h5py.File(path) as file:
        assert np.array_equal(loaded.steps["step_s"], file["steps/step_s"][:])
    assert set(loaded.operations["algorithm"]) == {"ring"}
    assert loaded.columns.set_index(["table", "column"]).loc[("traffic", "bytes"), "unit"] == "B"
    with pytest.raises(AttributeError, match=r"it has .*steps"):
        _ = loaded.stpes


@pytest.mark.parametrize("path", sorted((ROOT / "tests" / "data").glob("format-*.h5")), ids=str)
def test_files_of_every_format_give_their_tables(path):
    assert len(synclab.load(path).operations) > 0


def test_a_study_has_a_row_for_each_run_with_the_programs_figures(training, benches):
    study = synclab.load_study(training)
    assert len(study) == 16
    assert set(study["name"]) == {"ring", HOSTILE_NAME}
    assert set(study["port_gbps"].round(6)) == {0.1, 10}
    shown = result("show", *study["file"])["runs"]
    assert list(study["step_s"]) == [one["step_s"] for one in shown]
    assert list(study["final_loss"]) == [one["loss"][-1] for one in shown]

    study = synclab.load_study(benches)
    rows = [row for one in result("show", *study["file"])["runs"] for row in one["rows"]]
    found = synclab.measurements(study)[["sync", "bytes", "time_s"]].to_dict("records")
    assert len(study) == 3
    assert found == [{key: row[key] for key in found[0]} for row in rows]


def test_what_is_not_complete_is_named_and_has_no_figures(training):
    folder = Path(shutil.copytree(training, "out"))
    cut, killed, newer, gone, failed, *_ = sorted(folder.glob("*.h5"))
    cut.write_bytes(cut.read_bytes()[:5000])
    with h5py.File(killed, "a") as file:
        file.attrs["status"] = "running"
        del file.attrs["summary"]
    with h5py.File(newer, "a") as file:
        file.attrs["format_version"] = 2
    gone.unlink()
    failed.unlink()
    (folder / "failed").mkdir()
    (folder / "failed" / f"{failed.stem}.log").write_text("timed out: not done\n")
    h5py.File(folder / "weights.h5", "w").close()
    diverging = ["--lr", "1e30", "--optimizer", "sgd", "--layers", 1, "--batch", 2, "--seq", 8]
    assert run("train", *diverging, "--out", folder / "diverged.h5").returncode == 1

    with pytest.warns(synclab.StudyWarning, match="7 of 18 runs") as caught:
        study = synclab.load_study(folder)
    broken = study[study["status"] != "complete"]
    statuses = {Path(row.file).stem: row.status for row in broken.itertuples()}
    assert statuses == {
        cut.stem: "foreign",
        killed.stem: "unfinished",
        newer.stem: "newer format",
        gone.stem: "missing",
        failed.stem: "timed out",
        "weights": "foreign",
        "diverged": "failed",
    }
    assert all(stem in str(caught[0].message) for stem in statuses)
    assert broken["step_s"].isna().all()
    assert len(study.query("workers == 2 and network == '10gbit'")) == 4
    assert synclab.medians(study)["repeats"].sum() == 11
    with pytest.raises(
        synclab.ResultError, match="format version 2, and this package reads up to 1"
    ):
        synclab.load(newer)


def test_runs_that_no_sweep_made_are_repeats_only_if_their_options_agree():
    for number, (chunk, seed) in enumerate([("1K", 1), ("1K", 2), ("2K", 1)]):
        options = ["--sizes", "8K", "--chunk", chunk, "--seed", seed, "--out", f"runs/{number}.h5"]
        result("simulate", "-np", 2, "--network", "1gbit", "bench", *options)
    table = synclab.medians(synclab.load_study("runs"))
    assert list(zip(table["chunk"], table["repeats"], strict=True)) == [(1024, 2), (2048, 1)]


def test_a_packed_study_reads_as_the_whole_one(training):
    pack(training, "small", ["ring*r0-*"])
    whole, small = (synclab.load_study(f).drop(columns="file") for f in (training, "small"))
    assert whole.equals(small)
    kept = sorted(Path("small").glob("*.h5"))
    assert len(kept) == 4
    assert synclab.load(kept[0]).ports.equals(synclab.load(training / kept[0].name).ports)
    assert result("show", kept[0])["step_s"] == synclab.load(kept[0]).summary["step_s"]
    with pytest.raises(synclab.ResultError, match="neither empty nor a packed study"):
        pack("small", training, [])


NCCL = """\
#  Rank  0 Group  0 Pid  11 on a device  0 [0x07] GPU
#  Rank  1 Group  0 Pid  12 on a device  1 [0x07] GPU
#  Rank  2 Group  0 Pid  13 on b device  0 [0x07] GPU
#  Rank  3 Group  0 Pid  14 on b device  1 [0x07] GPU
#   size   count   type   redop   root   time  algbw  busbw #wrong   time  algbw  busbw #wrong
       8       2  float     sum     -1   25.0   0.00   0.00      0   20.0   0.00   0.00      0
a:11:11 [0] NCCL INFO Connected all rings
 4000000 1000000  float     sum     -1  500.0   8.00  12.00      0  400.0  10.00  15.00      0
"""
OSU = """\
# OSU MPI Allreduce Latency Test v7.4
# Datatype: MPI_FLOAT.
# Size       Avg Latency(us)   Min Latency(us)   Max Latency(us)  Iterations
8                      20.00             19.00             22.00        1000
4000000               400.00            390.00            410.00         100
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    "text",
    [
        NCCL,
        NCCL.replace("     -1", ""),
        "".join(f"[1,0]<stdout>: \x1b[0m{line}" for line in NCCL.splitlines(keepends=True)),
        OSU,
        "".join(f"0: {line}" for line in OSU.splitlines(keepends=True)),
    ],
    ids=["nccl", "no root", "tagged", "osu", "labelled osu"],
)
def test_logs_give_the_columns_of_bench(text, encoding):
    Path("a.log").write_bytes((2 * text).replace("\n", "\r\n").encode(encoding))
    log = synclab.load_log("a.log", ranks=4 if "OSU" in text else None)
    table = synclab.medians(log, "time_s", "algbw_gbs", "busbw_gbs")
    found = table[["workers", "bytes", "repeats", "time_s", "algbw_gbs", "busbw_gbs"]].to_numpy()
    assert found == pytest.approx(
        np.array([[4, 8, 2, 2e-5, 4e-4, 6e-4], [4, 4e6, 2, 4e-4, 10, 15]])
    )


def test_osu_bandwidths_are_not_taken_for_times():
    Path("bw.log").write_text(
        "# OSU MPI Bandwidth Test v5.8\n# Size  Bandwidth (MB/s)\n1000 2500.0\n"
    )
    assert synclab.load_log("bw.log")["algbw_gbs"].tolist() == [2.5]


@pytest.mark.parametrize(
    ("text", "said"), [("size,time\n8,20\n", "no timings"), (NCCL[:-2] + "7\n", "wrong results")]
)
def test_a_log_without_sound_timings_is_refused(text, said):
    Path("a.log").write_text(text)
    with pytest.raises(synclab.ResultError, match=said):
        synclab.load_log("a.log")


@pytest.mark.parametrize(
    "row",
    ["9" * 5000 + " 1.0", "9" * 400 + " 1.0", "8 1e999", "8 1e-320", "0 5.0", "rank 1 " * 9999],
    ids=lambda row: f"{row[:8]}, {len(row)} long",
)
def test_a_row_of_absurd_figures_is_passed_over(row):
    Path("a.log").write_text(f"# OSU MPI Bandwidth Test\n# Size MB/s\n{row}\n1000 2500.0\n")
    assert synclab.load_log("a.log")["algbw_gbs"].tolist() == [2.5]


def test_runs_on_different_files_of_one_name_are_no_repeats():
    for folder in ("a", "b"):
        Path(folder).mkdir()
        Path(folder, "text.txt").write_text(folder * 999)
        job = ["train", "--steps", 1, "--data", f"{folder}/text.txt", "--out", f"out/{folder}.h5"]
        result("simulate", "-np", 1, "--network", "1gbit", *job)
    assert list(synclab.medians(synclab.load_study("out"))["repeats"]) == [1, 1]


def test_the_modules_of_the_first_release_can_be_imported():
    names = "comparability errors export figures logs pack perfetto records report run statistics"
    names += " study tokens plots.curves plots.labels plots.single_run plots.split plots.style"
    for name in [*names.split(), "plots.winner_map"]:
        importlib.import_module(f"synclab.{name}")
    assert synclab.plots.single_run.timeline is synclab.plots.timeline
