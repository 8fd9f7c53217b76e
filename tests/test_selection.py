from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from suite.core import machine
from suite.pair.spec import Pair
from suite.planning.selection import in_running_order, shard_of
from suite.plugin.recorder import file_stem
from suite.sources import CaseRef


def pair_named(name, **more):
    return Pair(CaseRef(name=name, target="ops", location="suite.ops", **more), "qnn")


def test_shards_are_stable_and_even():
    assert [shard_of("test_maxvit_t_qnn_float32", n) for n in (1, 2, 3, 16)] == [1, 1, 1, 3]
    sizes = Counter(shard_of(f"test_case{n}_qnn_float32", 4) for n in range(4000))
    assert set(sizes) == {1, 2, 3, 4} and min(sizes.values()) > 900


def test_slow_pairs_start_first_and_on_different_workers():
    pairs = [pair_named(f"quick{n}") for n in range(4)] + [
        pair_named(f"slow{n}", tags=["slow"], timeout=n) for n in (1, 2, 3)
    ]
    names = [pair.case.name for pair in in_running_order(pairs, jobs=2)]
    assert names == ["slow3", "quick3", "slow2", "quick2", "slow1", "quick0", "quick1"]


@settings(derandomize=True, max_examples=50)
@given(st.integers(0, 12), st.integers(1, 6))
def test_ordering_loses_no_pair(count, jobs):
    pairs = [pair_named(f"case{n}", timeout=n % 3) for n in range(count)]
    assert sorted(pair.id for pair in in_running_order(pairs, jobs)) == sorted(pair.id for pair in pairs)


@settings(derandomize=True, max_examples=100)
@given(st.text(max_size=400), st.text(max_size=400))
def test_any_id_has_a_file_name_of_its_own(name, other_name):
    stem = file_stem(f"test_{name}")
    assert "/" not in stem and "\0" not in stem and len(stem.encode()) <= 200
    assert (stem == file_stem(f"test_{other_name}")) == (name == other_name)


def test_container_limits_bound_cores_and_memory(tmp_path):
    (tmp_path / "pod/job").mkdir(parents=True)
    files = {"pod/cpu.max": "50000 100000", "pod/job/cpu.max": "max 100000"}
    files |= {"pod/memory.max": str(64 * 2**20), "pod/job/memory.max": "max"}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert machine.cores(tmp_path, "0::/pod/job") == 1
    assert machine.available_mb(tmp_path, "0::/pod/job") == 64


def test_cgroup_v1_limits_count_too(tmp_path):
    files = {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}
    for name, content in (files | {"memory/memory.limit_in_bytes": str(32 * 2**20)}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    groups = "4:cpu,cpuacct:/docker/abc\n3:memory:/docker/abc"
    assert (machine.cores(tmp_path, groups), machine.available_mb(tmp_path, groups)) == (1, 32)
