import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui_engine.cluster.environment import worker_environment
from rltui_engine.cluster.placement import Location, assign_ranks, bundle_sizes, bundles, no_room, rank_order
from rltui_engine.config.schema import Config


def config(workers, peers=1, backend="vllm"):
    values = {"cluster.workers": workers, "rollout.tensor_parallel": peers, "rollout.backend": backend}
    return Config().replace(values | {"cluster.device": "cuda"})


def on(node):
    return Location(node, f"10.0.0.{node}", 0, "/ray")


def test_a_bundle_holds_one_set_of_tensor_parallel_peers():
    assert bundles(config(8, 4)) == [{"CPU": 4, "GPU": 4}] * 2
    assert bundles(config(2, 2, "transformers")) == [{"CPU": 1, "GPU": 1}] * 2


@given(st.lists(st.sampled_from("1234"), min_size=1, max_size=12), st.sampled_from([1, 2, 4]))
def test_peers_get_consecutive_ranks_on_one_node_wherever_ray_puts_the_bundles(nodes, peers):
    locations = [on(node) for node in nodes for _ in range(peers)]
    order = rank_order(locations, driver_node="3")
    assert sorted(order) == list(range(len(locations)))
    for first in range(0, len(order), peers):
        assert len({index // peers for index in order[first : first + peers]}) == 1
    by_rank = [locations[index].node for index in order]
    assert by_rank == sorted(by_rank, key=by_rank.index)
    assert by_rank[0] == "3" or "3" not in nodes


@given(st.lists(st.sampled_from("123"), min_size=2, max_size=6), st.sampled_from([2, 4]), st.integers(1, 3))
def test_trainers_that_fill_no_bundle_leave_each_samplers_peers_together(nodes, peers, extra):
    extra = min(extra, peers - 1)
    sizes = bundle_sizes(config(extra + peers * (len(nodes) - 1), peers))
    bundle_of = [bundle for bundle, size in enumerate(sizes) for _ in range(size)]
    order = rank_order([on(nodes[bundle]) for bundle in bundle_of], "3", extra)
    for first in range(extra, len(order), peers):
        assert len({bundle_of[index] for index in order[first : first + peers]}) == 1


def test_each_role_is_a_world_of_its_own():
    infos = assign_ranks(config(3).replace({"rollout.workers": 2}), [on("1")] * 3, None)
    worlds = [(info.role, *map(worker_environment(info, {}).get, ("RANK", "WORLD_SIZE"))) for info in infos]
    assert worlds == [("trainer", "0", "1"), ("sampler", "0", "2"), ("sampler", "1", "2")]


def test_ranks_on_two_nodes_meet_at_rank_zero():
    infos = assign_ranks(config(3), [on("1"), on("1"), on("2")], master_port=4000)
    assert [(info.rank, info.local_workers) for info in infos] == [(0, 2), (1, 2), (2, 1)]
    assert {(s.master_address, s.master_port, s.meeting_file, s.one_machine) for s in infos} == {
        ("10.0.0.1", 4000, None, False)
    }


@pytest.mark.parametrize(
    ("peers", "fix"), [(1, ["cluster.workers=6"]), (2, ["cluster.workers=4"]), (4, None)]
)
def test_no_room_offers_as_many_workers_as_fit(peers, fix):
    nodes = [{"CPU": 16, "GPU": 3}, {"CPU": 16, "GPU": 3}, {"CPU": 4}]
    failure = no_room(config(8, peers), nodes, {"CPU": 36, "GPU": 6}, 120)
    assert failure.fix == fix
    assert "36 CPU and 6 GPU free" in failure.message


def test_no_room_leaves_out_what_other_jobs_hold():
    failure = no_room(config(8, 2), [{"CPU": 16, "GPU": 8}], {"CPU": 13, "GPU": 5}, 120)
    assert failure.fix == ["cluster.workers=4"]
