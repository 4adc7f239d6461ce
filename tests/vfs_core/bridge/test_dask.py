"""Worker processes write through a pickled filesystem, and one commit records it all."""

import os

import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster


@pytest.mark.slow
def test_workers_write_partitions_to_minio_and_one_commit_records_them(open_store, tmp_path):
    fs = open_store("minio").scoped("acme")
    frame = dd.from_pandas(pd.DataFrame({"n": range(40), "half": [0, 1] * 20}), npartitions=4)
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        client.run(lambda fs: fs.write(f"workers/{os.getpid()}", b""), fs)
        frame.to_parquet("numbers", partition_on=["half"], filesystem=fs.as_fsspec())
        revision = fs.commit("four partitions")
        fs.delete_directory("numbers", recursive=True)
        past = dd.read_parquet("numbers", filesystem=fs.at(revision).as_fsspec())
        assert sorted(past.n.compute()) == list(range(40))
    workers = {int(entry.name) for entry in fs.list_contents("workers")}
    assert len(workers - {os.getpid()}) == 2
    assert fs.list_revisions() == [revision]
    assert len(list(fs.at(revision).glob("numbers/half=*/*.parquet"))) == 8
