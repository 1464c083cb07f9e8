"""What a release stored opens whole. Every later release must pass these with the same files."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import feedline
import pytest
import raw_rpc
import tensorflow as tf

from harness.cluster import Cluster
from promises import reader_states, stored

HERE = Path(__file__).parent
EACH_RELEASE = pytest.mark.parametrize("release", sorted(f.name for f in HERE.glob("release_*")))


def unpack(release, name, folder):
    with tarfile.open(HERE / release / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def assert_has_each_record_once(snapshot):
    assert (snapshot / "DONE").exists(), (snapshot / "ERROR").read_text()
    records = tf.data.Dataset.load(str(snapshot)).as_numpy_iterator()
    assert sorted((record["n"], record["text"]) for record in records) == [
        (n, b"%d" % n) for n in range(stored.RECORDS)
    ]


@EACH_RELEASE
def test_state_opens_whole(machine, release):
    """`stored.store_state` shows what is in it."""
    unpack(release, "state", machine.folder)
    facts = json.loads((machine.folder / "facts.json").read_text())
    seen = json.loads(stored.run(machine, "open_state()"))

    read, rest = facts["read_of_half"], seen.pop("half")
    [at_risk] = re.findall(r"job 'half' with up to (\d+) splits lost in all", seen.pop("log"))
    # The rest begins with splits that a worker gave back.
    assert rest != list(range(rest[0], stored.LARGE))
    assert len(set(read + rest)) == len(read + rest)
    # Only the worker that was killed has lost any.
    assert 0 < stored.LARGE - len(read + rest) <= int(at_risk) < 50

    small = list(range(stored.SMALL))
    names = ["endless", "files", "hinted", "large", "rows", "small"]
    # A job's finished epochs, running epochs and readers.
    under_way = {name: [0, 1, 1] for name in ("", "half", "cached", *stored.SHARDED)}
    assert seen == {
        "datasets": [facts["generated_id"], *names],
        "jobs": under_way | {"done": [2, 0, 0], "coordinated": [0, 1, 2]},
        **dict.fromkeys(stored.SHARDED, small),
        "OFF": sorted(small * 2),
        "done": small,
        "cached": 0,
        "unnamed": [list(range(7))] * 2,
        "coordinated_tasks": [facts["coordinated_tasks"]] * 2,
        "next_round": [0, 1],
        "rows": [[1, "ode"], [2, "élégie"]],
        "rendezvous": [
            {"ps": ["localhost:2222"], "worker": ["localhost:3002", "localhost:3001"]},
            1,
        ],
    }


@EACH_RELEASE
@pytest.mark.parametrize("kept", ["everything", "only the splits' log", "no work_dir"])
def test_half_written_snapshot_is_finished(machine, release, kept):
    unpack(release, "snapshots", machine.folder)
    half = machine.folder / "half"
    committed = {chunk: chunk.read_bytes() for chunk in half.glob("chunks/*")}
    assert committed
    assert not (half / "DONE").exists()
    if kept == "only the splits' log":
        # As after a power cut, since the splits' own files are not synced.
        for split in half.glob("streams/*/splits/*/*/*"):
            split.unlink()
    elif kept == "no work_dir":
        shutil.rmtree(machine.folder / "work_dir")

    status = json.loads(stored.run(machine, f"finish_snapshot(resume={kept == 'no work_dir'})"))
    assert_has_each_record_once(half)
    assert {chunk: chunk.read_bytes() for chunk in committed} == committed
    known = {Path(snapshot["path"]).name for snapshot in status["snapshots"]}
    assert known == ({"half"} if kept == "no work_dir" else {"half", "finished"})


@EACH_RELEASE
def test_finished_snapshot_loads_through_the_service(tmp_path, release):
    unpack(release, "snapshots", tmp_path)
    assert_has_each_record_once(tmp_path / "finished")
    with Cluster() as cluster:
        cluster.add_worker()
        saved = tf.data.Dataset.load(str(tmp_path / "finished"))
        records = saved.apply(feedline.distribute("distributed_epoch", cluster.service))
        assert sorted(int(record["n"]) for record in records) == list(range(stored.RECORDS))


def test_the_earliest_state_of_format_1_opens_whole(tmp_path):
    """These files are older than the first release.

    They hold dataset "numbers", range(1000). Job "done" has finished its first epoch. Job "half"
    is part-way through a dynamically sharded one, with a trainer that never left, a worker that
    died with a lease, and splits that another gave back. `expected.json` says what is left of it.
    """
    fixture = HERE / "early_state_v1"
    expected = json.loads((fixture / "expected.json").read_text())
    shutil.copytree(fixture, tmp_path / "state")

    with Cluster(work_dir=str(tmp_path / "state")) as cluster:
        cluster.add_worker()
        jobs = {job.name: job for job in feedline.list_jobs(cluster.service)}
        assert (jobs["done"].finished_epochs, jobs["half"].running_epochs) == (1, 1)
        # This process is older than the dispatcher, as a trainer that outlived the last one is.
        assert sorted(feedline.read(cluster.service, "numbers", job_name="half")) == [
            n for first, last in expected["left"] for n in range(first, last + 1)
        ]
        assert f"up to {expected['at_risk']} splits lost in all" in cluster.dispatcher.log()
        assert (
            raw_rpc.call(
                cluster.address,
                "DispatcherService/ReleaseIterationClient",
                raw_rpc.field(1, expected["client"]),
            )
            == []
        )


@pytest.mark.parametrize("fixture", sorted(f.name for f in HERE.glob("reader_states_v*.jsonl")))
def test_readers_states_resume(fixture):
    with Cluster() as cluster:
        cluster.add_worker()
        for kept in map(json.loads, (HERE / fixture).read_text().splitlines()):
            with reader_states.reader_of(cluster, kept["case"]) as reader:
                reader.load_state_dict(kept["state"])
                rest = [batch.tolist() for batch in reader]
            numbers = [n for batch in kept["taken"] + rest for n in batch]
            assert sorted(numbers) == list(range(reader_states.SIZE)), kept["case"]
            if kept["case"].endswith("ordered"):
                assert rest == kept["rest"], kept["case"]
