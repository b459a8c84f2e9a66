"""Plans for GPUs, made without one."""

import pytest

from crossfield.pipeline.config.load import load_settings
from crossfield.pipeline.config.model import build_model
from crossfield.pipeline.data.manifest import EncodedField, Encoding
from crossfield.pipeline.embedding.planning import GB, Cluster
from crossfield.pipeline.errors import UserError
from crossfield.pipeline.training.sharded_model import plan_stage
from crossfield.pipeline.training.stages import stages_of

# The categorical features of Criteo Terabyte, capped at 40M ids as in MLPerf's DLRM.
TERABYTE = [
    *[40_000_000] * 5, 3_067_956, 590_152, 405_282, 39_060, 20_265, 17_295, 12_973, 11_938, 7_424,
    7_122, 2_209, 1_543, 976, 155, 108, 63, 36, 14, 10, 4, 3,
]  # fmt: skip


def plan(cluster, *overrides):
    settings = load_settings(
        {}, ["model.name=dcn_v2", "model.dim=128", "train.batch_size=65536", *overrides]
    )
    fields = [
        EncodedField(name=f"C{i}", size=n, vocabulary=f"C{i}") for i, n in enumerate(TERABYTE)
    ]
    encoding = Encoding.model_construct(raw=settings.data, fields=fields, dense=[])
    stage = stages_of(build_model(settings.model, encoding.features()), settings.train)[-1]
    return plan_stage(stage, encoding, cluster)[1]


def gpus(count, gigabytes):
    return Cluster(count, "cuda", count, gigabytes * GB, host_bytes=512 * GB // count)


@pytest.mark.parametrize("gigabytes", [80, 20])
def test_criteo_terabyte_on_eight_gpus(gigabytes):
    planned = plan(gpus(8, gigabytes))
    used = [rank["device_gb"] for rank in planned.memory]
    assert sum(used) > sum(TERABYTE) * 129 * 4 / GB
    assert max(used) < gigabytes * 0.85
    assert all(table["sharding"] != "column_wise" for table in planned.tables)
    largest = [table for table in planned.tables if table["rows"] == 40_000_000]
    assert {table["kernel"] for table in largest} == {"fused"}
    if gigabytes == 20:  # no such table fits on one GPU
        assert {table["sharding"] for table in largest} == {"row_wise"}


def test_on_cpus_small_tables_are_replicated_and_large_ones_sharded():
    tables = plan(Cluster(4, "cpu", 4, 0, host_bytes=128 * GB)).tables
    assert {table["sharding"] for table in tables if table["rows"] <= 65536} == {"data_parallel"}
    assert {table["kernel"] for table in tables if table["rows"] > 1_000_000} == {"fused"}


def test_no_rank_gets_an_empty_row_wise_shard():
    tables = plan(gpus(8, 80), "train.sharding=row_wise").tables
    whole = {table["rows"] for table in tables if table["sharding"] != "row_wise"}
    assert whole == {3, 4, 10, 14}


def test_what_does_not_fit_is_explained_and_the_remedies_work():
    with pytest.raises(UserError, match=r"take 98\.1 GB .* 68\.0 GB .*fp16_tables.*host_cache"):
        plan(gpus(1, 80))
    assert plan(gpus(1, 80), "train.cuda.fp16_tables=true").memory[0]["device_gb"] < 55
    cached = plan(gpus(1, 80), "train.cuda.host_cache=0.1")
    assert "fused_uvm_caching" in {table["kernel"] for table in cached.tables}
    assert cached.memory[0]["host_gb"] > 19


@pytest.mark.parametrize(("optimizer", "row_bytes"), [("adagrad", 768), ("rowwise_adagrad", 260)])
def test_the_state_of_an_fp16_table_is_planned_as_fp32(optimizer, row_bytes):
    options = "train.cuda.fp16_tables=true", f"train.tables.embedding.name={optimizer}"
    (memory,) = plan(gpus(1, 200), *options, "train.batch_size=8").memory
    assert memory["device_gb"] == pytest.approx(sum(TERABYTE) * row_bytes / GB, rel=1e-4)
    with pytest.raises(UserError, match="do not fit"):
        plan(gpus(1, int(memory["device_gb"] / 0.85)), *options, "train.batch_size=8")


def test_rows_too_wide_for_cuda_are_refused_and_the_remedy_works():
    wide, roomy = ("model.name=fm", "model.dim=2048"), gpus(8, 4000)
    plan(roomy, "model.name=fm", "model.dim=2047")  # the first-order weight makes 2,048
    with pytest.raises(UserError, match=r"2,052 columns .* at least 2 GPUs .*column_wise"):
        plan(roomy, *wide)
    plan(roomy, *wide, "train.sharding=column_wise", "train.tables.embedding.name=adagrad")
    plan(Cluster(1, "cpu", 1, 0, 4000 * GB), *wide)
