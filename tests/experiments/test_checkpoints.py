"""Checkpoints of real ranks, which are really killed."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from program import ROOT, command, environment, messages, refusal, result, run

JOB = ["train", "--batch", 4, "--seq", 16, "--layers", 2, "--optimizer", "adamw", "--device", "cpu"]
SAVED = ["--checkpoint", "saved", "--checkpoint-every", 10, "--resume"]


def kill_after_the_first_checkpoint(job):
    """The delay keeps the run from reaching its second."""
    words = command(*job, *SAVED, "--steps", 20, "--delay", "1:100ms", ranks=2)
    with subprocess.Popen(words, env=environment(), stderr=subprocess.DEVNULL) as launcher:
        while not Path("saved/step-00000010").exists():
            assert launcher.poll() is None
            time.sleep(0.005)
        ranks = subprocess.check_output(["pgrep", "-P", str(launcher.pid)]).split()
        for rank in ranks:
            os.kill(int(rank), signal.SIGKILL)
    assert launcher.returncode != 0


@pytest.mark.parametrize("how", [["--sync", "ps"], ["--sync", "ring"], ["--model", "tiny-moe"]])
def test_a_killed_run_resumes_to_the_checksum_of_an_unbroken_one(how):
    kill_after_the_first_checkpoint([*JOB, *how])
    resumed = result(*JOB, *how, *SAVED, "--steps", 20, ranks=2)
    unbroken = result(*JOB, *how, "--steps", 20, ranks=2)
    assert resumed["first_step"] == 10
    assert resumed["loss"] == unbroken["loss"][10:]
    assert resumed["checksums"] == unbroken["checksums"]


def test_a_truncated_checkpoint_is_named_once_and_the_one_before_it_is_used():
    unbroken = result(*JOB, *SAVED, "--steps", 20, ranks=2)
    os.truncate("saved/step-00000020/part-1.bin", 100_000)
    done = run(*JOB, *SAVED, "--steps", 20, "--json", ranks=2)
    (line,) = messages(done.stderr)
    assert "step-00000020/part-1.bin" in line and "the checkpoint before it" in line
    assert '"first_step":10' in done.stdout.replace(" ", "")
    assert unbroken["checksums"][0] in done.stdout


def test_a_stored_checkpoint_of_format_1_resumes():
    """Two ranks wrote it, after 2 steps of this job."""
    shutil.copytree(ROOT / "tests/data/checkpoint-1", "saved")
    job = ["train", "--model", "saved/config.json", "--batch", 2, "--seq", 8, "--steps", 4]
    resumed = result(*job, "--checkpoint", "saved", "--resume")
    assert resumed["first_step"] == 2
    assert resumed["loss"] == pytest.approx(result(*job)["loss"][2:], rel=1e-5)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        (["--resume"], "--resume needs --checkpoint"),
        (["--checkpoint", "/dev/null/x"], "cannot write checkpoints in"),
        (["--checkpoint", "a", "--local-steps", 3, "--checkpoint-every", 4], "a multiple of"),
    ],
)
def test_bad_options_are_refused(more, words):
    assert words in refusal(*JOB, *more)


SMALL = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 48,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 12,
    "num_key_value_heads": 6,
}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"num_attention_heads": 6, "num_key_value_heads": 3}, "heads was 12, and is now 6"),
        ({"rope_theta": 500}, "rope_theta"),
        ({"rms_norm_eps": 0.1}, "rms_norm_eps"),
        ({"hidden_act": "gelu_pytorch_tanh"}, "the activation"),
    ],
)
def test_another_model_of_the_same_shapes_is_refused_by_name(change, named):
    job = ["train", "--model", "config.json", "--seq", 4, *SAVED, "--steps"]
    Path("config.json").write_text(json.dumps(SMALL))
    result(*job, 1)
    Path("config.json").write_text(json.dumps(SMALL | change))
    assert named in refusal(*job, 2)


@pytest.mark.parametrize("change", [["--top-k", 1], ["--scoring", "sigmoid"]])
def test_another_router_is_refused_by_name(change):
    job = [*JOB, "--model", "tiny-moe", *SAVED, "--steps"]
    result(*job, 1)
    assert f"{change[0]} was" in refusal(*job, 2, *change)


def test_a_part_of_another_run_is_refused():
    for folder, rate in (("saved", 0.1), ("other", 0.2)):
        result(*JOB, "--checkpoint", folder, "--steps", 1, "--lr", rate, ranks=2)
    shutil.copy("other/step-00000001/part-1.bin", "saved/step-00000001")
    assert "part-1.bin' is of another checkpoint" in refusal(*JOB, *SAVED, "--steps", 2)


@pytest.mark.parametrize("more", [[], ["--overwrite"]])
def test_a_finished_job_that_is_queued_again_succeeds_and_keeps_its_result(more):
    job = [*JOB, *SAVED, "--steps", 2, "--out", "run.h5", "--save", "model", *more]
    first = result(*job, ranks=2)
    before = [Path(name).read_bytes() for name in ("run.h5", "model/model.safetensors")]
    assert result(*job, ranks=2) == first
    shutil.rmtree("model")
    (line,) = messages(run(*job, ranks=2).stderr)
    assert "all 2 steps already" in line
    assert [Path(name).read_bytes() for name in ("run.h5", "model/model.safetensors")] == before


def test_what_a_killed_save_left_is_removed_by_the_next():
    result(*JOB, "--steps", 3, "--checkpoint", "model/synclab-checkpoint")
    Path("model/.synclab-0123abcd").write_text("half a model")
    Path("model/.synclab-notes").write_text("the user's")
    result(*JOB, "--steps", 2, "--save", "model")
    assert sorted(os.listdir("model")) == [".synclab-notes", "config.json", "model.safetensors"]


def test_a_job_whose_last_checkpoint_is_changed_is_not_finished():
    result(*JOB, *SAVED, "--steps", 12, ranks=2)
    with open("saved/step-00000012/part-1.bin", "r+b") as part:
        part.seek(5000)
        part.write(b"changed!")
    assert result(*JOB, *SAVED, "--steps", 12, ranks=2)["first_step"] == 10


def test_a_finished_job_replaces_an_older_model_only_if_asked():
    result(*JOB, *SAVED, "--steps", 1, "--save", "model")
    result(*JOB, *SAVED, "--steps", 2, "--save", "right")
    weights = [Path(name, "model.safetensors") for name in ("model", "right")]
    assert "--overwrite" in run(*JOB, *SAVED, "--steps", 2, "--save", "model").stderr
    assert weights[0].read_bytes() != weights[1].read_bytes()
    assert result(*JOB, *SAVED, "--steps", 2, "--save", "model", "--overwrite")["file"] is None
    assert weights[0].read_bytes() == weights[1].read_bytes()
