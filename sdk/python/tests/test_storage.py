import os
import time

import pytest

import sandq
from sandq import errors


def test_a_deleted_job_keeps_its_verdict_and_frees_its_files(client: sandq.Client) -> None:
    job = client.run(shell="head -c 5000 /dev/urandom | tee out", outputs=["out"])
    with pytest.raises(errors.BlobInUse):
        client.delete_blob(job.outputs["out"].blob)
    deleted = client.delete_job(job.id)
    assert (deleted.status, deleted.output_deleted, client.get(job.id).raw_stdout) == ("succeeded", True, b"")

    digest = client.upload_blob(os.urandom(100))
    client.delete_blob(digest)
    with pytest.raises(errors.BlobNotFound):
        client.read_blob(digest)


def test_a_batch_loses_its_output_after_its_retention_and_can_be_deleted(client: sandq.Client) -> None:
    [row] = client.map([{"shell": "echo kept"}], retention_s=1)
    deadline = time.monotonic() + 90
    while not client.get(row.id).output_deleted:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert client.delete_batch(row.batch).rows == 1
    with pytest.raises(errors.BatchExpired):
        client.get_batch(row.batch)


def test_usage_counts_jobs_and_a_purge_spares_young_ones(client: sandq.Client) -> None:
    before = sum(day.jobs for day in client.usage().days)
    job = client.run(shell="echo young")
    assert sum(day.jobs for day in client.usage().days) > before
    assert client.purge(older_than_s=86400).jobs == 0
    assert client.get(job.id).stdout == "young\n"
