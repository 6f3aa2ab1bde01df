"""Requests that join, continue, and outlive weights and sleeps, against the model's plain forward pass."""

import copy
import functools
import random
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from rltui_engine.jobs.trial_steps import TrialSteps
from rltui_engine.samples import Request, Sampling
from tests.support.engine import engine_config, loaded_workers, scored_groups
from tests.support.tiny_models import load_model

pytestmark = pytest.mark.slow

PROMPT = random.Random(0).choices(range(250), k=150)  # longer than a block of vLLM's cache


def of_length(tokens, temperature=1.0):
    return Sampling(tokens, temperature, ignore_eos=True)


def finish(sampler, requests, in_flight=0):
    for key, request in requests.items():
        sampler.add(key, request)
    ended = {}
    for _ in range(1000):
        ended |= sampler.step()
        if len(ended) == len(requests) + in_flight:
            return ended
    raise AssertionError(f"only {list(ended)} ended")


def give(sampler, model):
    sampler.load_weights((name, weight.data) for name, weight in model.named_parameters())
    sampler.wake()


def logprobs(logits, tokens, temperature=1.0):
    return (logits[0] / temperature).log_softmax(-1)[range(len(tokens)), tokens].detach().numpy()


def gaps(model, sample, temperature=1.0):
    import torch

    logits = model(torch.tensor([sample.prompt_ids + sample.response_ids[:-1]])).logits
    expected = logprobs(logits[:, len(sample.prompt_ids) - 1 :], sample.response_ids, temperature)
    return np.abs(expected - sample.logprobs)


@contextmanager
def computed_tokens(sampler):
    """The size of each forward pass."""
    model = getattr(sampler, "_model", None) or sampler._llm.apply_model(lambda model: model)[0]
    sizes = []
    with model.model.embed_tokens.register_forward_pre_hook(lambda _, ids: sizes.append(ids[0].numel())):
        yield sizes


def in_a_rank(worker, scenario, folder):
    import torch

    old = load_model(folder).requires_grad_(False)
    new = copy.deepcopy(old)
    torch.manual_seed(0)
    for weight in new.parameters():
        weight += 0.02 * torch.randn_like(weight)
    give(worker._sampler, old)
    scenario(worker._sampler, old, new)


def a_request_joins_those_that_run(sampler, model, _):
    long, short = Request(PROMPT, 1, of_length(20)), Request(PROMPT[:9], 2, of_length(3, 0.5))
    sampler.add("long", long)
    assert [sampler.step() for _ in range(4)] == [{}] * 4
    sampler.add("short", short)
    assert [sampler.step() for _ in range(2)] == [{}] * 2
    [(key, first)] = sampler.step().items()
    last = finish(sampler, {}, in_flight=1)["long"]
    assert key == "short"
    assert max(*gaps(model, first, 0.5), *gaps(model, last)) < 1e-4
    for request, sample in [(short, first), (long, last)]:
        assert finish(sampler, {0: request})[0].response_ids == sample.response_ids


def a_group_computes_its_prompt_once(sampler, model, _):
    with computed_tokens(sampler) as sizes:
        samples = finish(sampler, {seed: Request(PROMPT, seed, of_length(2)) for seed in range(5)})
    assert sum(sizes) < 2 * len(PROMPT)
    assert max(gaps(model, each).max() for each in samples.values()) < 1e-4


def a_conversation_goes_on_until_the_weights_change(sampler, old, new):
    tokens = PROMPT
    for turn, model in enumerate([old, old, old, new, new]):
        if turn == 3:
            give(sampler, new)
        with computed_tokens(sampler) as sizes:
            [sample] = finish(sampler, {turn: Request(tokens, turn, of_length(4), "chat")}).values()
        assert (sum(sizes) < len(PROMPT) / 2) == (turn not in (0, 3)), (turn, sizes)
        assert gaps(model, sample).max() < 1e-4
        tokens = tokens + sample.response_ids + PROMPT[: 2 * turn]


def a_running_request_goes_on_under_new_weights(sampler, old, new):
    import torch

    sampler.add("running", Request(PROMPT, 0, of_length(8), "chat"))
    assert [sampler.step() for _ in range(3)] == [{}] * 3
    give(sampler, new)
    samples = finish(sampler, {"new": Request(PROMPT, 1, of_length(8))}, in_flight=1)
    running, tokens = samples["running"], samples["running"].response_ids
    assert gaps(old, running)[:3].max() < 1e-4
    cache = old(torch.tensor([PROMPT + tokens[:2]]), use_cache=True).past_key_values
    later = logprobs(new(torch.tensor([tokens[2:-1]]), past_key_values=cache).logits, tokens[3:])
    assert np.abs(later - running.logprobs[3:]).max() < 1e-4 < gaps(new, running)[3:].mean()
    samples |= finish(sampler, {"turn": Request([*PROMPT, *tokens, 5], 2, of_length(4), "chat")})
    assert max(*gaps(new, samples["new"]), *gaps(new, samples["turn"])) < 1e-4


def requests_outlive_a_sleep(sampler, old, new):
    requests = {seed: Request(PROMPT[:40], seed, of_length(8)) for seed in range(3)}

    def interrupted(model):
        for key, request in requests.items():
            sampler.add(key, request)
        assert [sampler.step() for _ in range(3)] == [{}] * 3
        sampler.sleep()
        sampler.sleep()
        give(sampler, model)
        return finish(sampler, {}, in_flight=3)

    undisturbed, same = finish(sampler, requests), interrupted(old)
    assert all(same[key].response_ids == undisturbed[key].response_ids for key in requests)
    for sample in interrupted(new).values():
        assert max(*gaps(old, sample)[:3], *gaps(new, sample)[3:]) < 1e-4


@pytest.fixture(scope="module", params=["transformers", "vllm"])
def workers(request, tiny_model):
    pieces = {"max_num_batched_tokens": 200}  # so that vLLM has to cut a prompt of the group in two
    settings = {"rollout.backend": request.param, "rollout.vllm_args": pieces}
    return loaded_workers(engine_config(tiny_model(), 1, settings))


@pytest.mark.parametrize(
    "scenario",
    [
        a_request_joins_those_that_run,
        a_group_computes_its_prompt_once,
        a_conversation_goes_on_until_the_weights_change,
        a_running_request_goes_on_under_new_weights,
        requests_outlive_a_sleep,
    ],
)
def test_with_each_sampler(workers, tiny_model, scenario):
    workers.group.run(in_a_rank, scenario, tiny_model())


def test_the_trial_trains_with_responses_in_flight(workers):
    group = workers.group
    steps = TrialSteps(workers.trainer, SimpleNamespace(rollouts=workers.rollouts), group.progress)
    groups = scored_groups(workers.generate([(PROMPT[:9], [0, 1])], of_length(4)), [[0, 1]])
    train, in_flight = steps.train, []

    def count_and_train(groups):
        in_flight.extend(group.run(lambda worker: worker._in_flight))
        train(groups)

    steps.train = count_and_train
    steps.train_amid_responses(group, groups, 8)
    assert (in_flight, steps.taken, group.run(lambda worker: worker._in_flight)) == ([1], 1, [0])


@functools.cache
def plain_and_architecture(folder):
    from transformers import AutoModelForCausalLM

    from rltui_engine.compute.skeleton import read_architecture

    architecture = read_architecture(folder, engine_config(folder).model, 200)
    plain = AutoModelForCausalLM.from_config(copy.deepcopy(architecture), attn_implementation="eager")
    for name, weight in plain.state_dict().items():
        if name.endswith("A_log"):
            weight.fill_(-4)  # a long memory, in which a wrong state would show
    return plain.eval().requires_grad_(False), architecture


def local_sampler(folder, cache_bytes):
    """A transformers sampler in this process, and the plain model whose weights it has."""
    import torch

    from rltui_engine.cluster.base import Progress
    from rltui_engine.models.tokenizer import load_tokenizer
    from rltui_engine.planning.sampler_memory import SamplerLimits
    from rltui_engine.rollout.base import SamplerSetup
    from rltui_engine.rollout.transformers_sampler import TransformersSampler

    config = engine_config(folder, 1, {"train.micro_batch_tokens": 40})
    (plain, architecture), limits = plain_and_architecture(folder), SamplerLimits(200, 8, cache_bytes)
    tokenizer, device = load_tokenizer(config.model), torch.device("cpu")
    sampler = TransformersSampler(
        SamplerSetup(config, folder, architecture, tokenizer, device, limits, Progress())
    )
    give(sampler, plain)
    return sampler, plain


def bytes_held(sampler):
    if not (cache := getattr(sampler._decoder, "_cache", None)) or not hasattr(cache, "_states"):
        return 0
    states = (each for layer in cache._states.values() for each in layer)
    return sum(each.nbytes for each in [*states, *(layer for _, layer in cache._layers.values())])


@pytest.fixture
def poisoned_memory(monkeypatch):
    """Fills a new cache with NaN. One thread is the fastest for models this small."""
    import torch

    new_empty, threads = torch.Tensor.new_empty, torch.get_num_threads()
    monkeypatch.setattr(torch.Tensor, "new_empty", lambda *args: new_empty(*args).fill_(torch.nan))
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("poisoned_memory")
@pytest.mark.parametrize(("seed", "cache_bytes"), [(0, 150_000), (1, 300_000), (2, 10**7)])
@pytest.mark.parametrize("family", ["llama", "mistral", "gemma4", "qwen3_5", "gpt_oss", "gpt2"])
def test_any_order_of_events_gives_the_models_logprobs(tiny_model, family, seed, cache_bytes):
    cache_bytes *= 3 if family == "gemma4" else 1
    (sampler, plain), chance = local_sampler(tiny_model(family), cache_bytes), random.Random(seed)
    due, in_flight, conversations = [], {}, 0

    def ask(step, conversation, turn, tokens):
        sampling = of_length(chance.randint(1, 9), chance.choice([0.7, 1.0]))
        due.append(
            (step, (conversation, turn), Request(tokens, chance.randrange(99), sampling, conversation))
        )

    for _ in range(6):
        step, prompt = chance.randrange(25), chance.choices(range(250), k=chance.randint(1, 30))
        for _ in range(chance.randint(1, 3)):
            ask(step, conversations := conversations + 1, 0, prompt)
    for step in range(600):
        for _, key, request in (each for each in due if each[0] == step):
            sampler.add(key, request)
            in_flight[key] = request
        if chance.random() < 0.04:
            sampler.sleep()
            give(sampler, plain)
        elif chance.random() < 0.04:
            give(sampler, plain)
        for (conversation, turn), sample in sampler.step().items():
            sampling = in_flight.pop((conversation, turn)).sampling
            assert len(sample.response_ids) == sampling.max_tokens
            assert gaps(plain, sample, sampling.temperature).max() < 1e-4
            if turn < 2:
                tokens = sample.prompt_ids + sample.response_ids + PROMPT[: chance.choice([0, 1, 9])]
                edited = chance.choice([tokens[1:], tokens[:2]]) if chance.random() < 0.2 else tokens
                ask(step + chance.randint(1, 5), conversation, turn + 1, edited)
        assert bytes_held(sampler) <= cache_bytes
    assert (len(due), in_flight) == (3 * conversations, {})


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_without_a_compiler_torch_samples_the_same(tiny_model, family, monkeypatch):
    from rltui_engine.compute.kernels import decoding, library

    requests = {seed: Request(PROMPT[: 3 + seed // 2], seed, of_length(5 + seed)) for seed in range(4)}
    kernels = mock.Mock(wraps=library.library())
    monkeypatch.setattr(decoding, "library", lambda: kernels)
    compiled = finish(local_sampler(tiny_model(family), 10**7)[0], requests)
    assert kernels.linear.called and kernels.attend_to_cache.called
    kernels = None
    monkeypatch.setattr(library, "library", lambda: None)
    sampler, plain = local_sampler(tiny_model(family), 10**7)
    for key, sample in finish(sampler, requests).items():
        assert sample.response_ids == compiled[key].response_ids
        assert gaps(plain, sample).max() < 1e-4


def test_the_conversation_that_was_used_longest_ago_gives_way(tiny_model):
    sampler, _ = local_sampler(tiny_model(), 3 * 30 * 1024)  # three rows of 30 tokens
    said = {name: [index] * 20 for index, name in enumerate("abcd")}
    were_cached = []
    for name in "abcadab":
        with computed_tokens(sampler) as sizes:
            sample = finish(sampler, {0: Request(said[name], 0, of_length(2), name)})[0]
        said[name] = [*said[name], *sample.response_ids, 7]
        were_cached.append(sizes[0] == 2)
    assert were_cached == [False, False, False, True, False, True, False]


def test_a_full_cache_admits_a_group_whole_while_others_run(tiny_model):
    sampler, _ = local_sampler(tiny_model(), 4 * 30 * 1024)
    for seed, length in enumerate([1, 2, 3, 10]):
        sampler.add(seed, Request(PROMPT[:20], seed, of_length(length)))
    later = {("later", seed): Request(PROMPT[20:30], seed, of_length(2)) for seed in range(3)}
    with computed_tokens(sampler) as sizes:
        finish(sampler, later, in_flight=4)
    assert sizes == [20, 3, 2, 1 + 10, 1 + 3, 1, 1, 1, 1, 1]
    assert bytes_held(sampler) == 0
