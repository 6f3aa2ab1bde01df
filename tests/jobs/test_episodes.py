"""Episodes with real tools and templates. A script stands in for the model, which must say given things."""

import asyncio
import json
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from rltui_engine.algorithms.advantages import assign_advantages
from rltui_engine.data.dataset import load_dataset
from rltui_engine.jobs.episode_metrics import episode_figures, mean_figures
from rltui_engine.jobs.episodes import EpisodeRunner
from rltui_engine.jobs.exchange import open_environment
from rltui_engine.jobs.learning import split_into_updates
from rltui_engine.models.dialogue import CUT
from rltui_engine.models.tool_formats import FORMATS
from rltui_engine.samples import Group, Prompt, Request, Sample, Sampling, Score, ToolCall
from tests.support.data import byte_tokenizer, config_with, write_jsonl
from tests.support.dialogues import TEMPLATES
from tests.support.tiny_models import END_ID, VOCABULARY

pytestmark = pytest.mark.slow

TOOLS = Path(__file__).with_name("agent_tools.py")


def call(name, form="hermes", **arguments):
    return FORMATS[form].write(ToolCall(name, arguments))


ADD = call("add", a=1, b=2)


class Script:
    """Says the turns of each prompt's script in order, and notes what it was asked."""

    def __init__(self, tokenizer, scripts):
        self._tokenizer, self._scripts, self._turns, self.asked = tokenizer, iter(scripts), {}, []

    async def generate(self, request):
        if request.conversation not in self._turns:
            self._turns[request.conversation] = iter(next(self._scripts))
        turn = next(self._turns[request.conversation])
        ids = [*(self._tokenizer.encode_response(turn) if isinstance(turn, str) else turn), END_ID]
        kept = ids[: request.sampling.max_tokens]
        self.asked.append((request, kept))
        return Sample(request.prompt_ids, list(kept), [-1.0] * len(kept), truncated=kept != ids)


@contextmanager
def player(folder, template, **settings):
    """Yields play(*scripts), which plays an episode for each, and returns them with what was asked."""
    tokenizer = byte_tokenizer(folder, TEMPLATES[template])
    rows = write_jsonl(folder / "rows.jsonl", [{"prompt": "Begin."}])
    config = config_with(data__train=[rows], data__max_prompt_tokens=2000, **settings)
    with open_environment(config, tokenizer, None, lambda: 0) as environment:

        def play(*scripts, tokens=2000, **row):
            prompt = load_dataset(config, "train", tokenizer, environment.dialogue)[0]
            prompt, script = replace(prompt, row=prompt.row | row), Script(tokenizer, scripts)
            runner = EpisodeRunner(script, tokenizer, 0, environment)
            group = asyncio.run(runner.play(prompt, range(len(scripts)), Sampling(tokens, 1.0)))
            return SimpleNamespace(episode=group.episodes[0], group=group, asked=script.asked)

        play.tokenizer, play.config = tokenizer, config
        yield play


def with_tools(folder, template):
    tools = [f"{TOOLS}:{name}" for name in ("add", "echo", "touch", "wait_for_file")]
    limits = {"environment__max_turns": 4, "environment__max_tool_tokens": 200}
    return player(folder, template, environment__tools=tools, **limits)


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    with with_tools(tmp_path_factory.mktemp("hermes"), "hermes") as play:
        yield play


@pytest.fixture(scope="module")
def play_thinker(tmp_path_factory):
    with with_tools(tmp_path_factory.mktemp("thinker"), "thinking_xml") as play:
        yield play


@pytest.fixture(scope="module")
def play_game(tmp_path_factory):
    settings = {"environment__factory": f"{TOOLS}:Counting", "environment__max_turns": 4}
    with player(tmp_path_factory.mktemp("game"), "no_tools", **settings) as play:
        yield play


def assert_trained_as_sampled(played):
    sample = played.episode.sample
    whole, places = sample.prompt_ids + sample.after_prompt(), []
    for request, sampled in played.asked:
        start = len(request.prompt_ids)
        assert whole[: start + len(sampled)] == request.prompt_ids + sampled
        places += range(start, start + len(sampled))
    assert sample.sampled_places() == places and places[-1] == len(whole) - 1 == sample.length - 1
    assert len(sample.logprobs) == len(played.episode.mask) == len(places)


def test_without_an_environment_a_response_is_an_episode_of_one_turn(tmp_path):
    tokenizer = byte_tokenizer(tmp_path)
    for tokens, ending in ((100, "answer"), (9, "max_response_tokens")):
        script, sampling = Script(tokenizer, [[ADD]]), Sampling(tokens, 1.0)
        [episode] = asyncio.run(
            EpisodeRunner(script, tokenizer, 0).play(Prompt([1], ""), [5], sampling)
        ).episodes
        assert [request for request, _ in script.asked] == [Request([1], 5, sampling)]
        assert (episode.messages, episode.ending) == (
            [{"role": "assistant", "content": ADD[:tokens]}],
            ending,
        )


def test_ids_that_decoding_and_encoding_would_change_are_kept(play):
    """Half a character, a padding id, and an end token that is spelled out."""
    encode = play.tokenizer.encode_response
    odd = [encode("é")[0], VOCABULARY - 1, *encode("<|en"), *encode("d|>"), *encode(ADD)]
    assert encode(play.tokenizer.decode(odd, keep_special=True)) != odd
    played = play([odd, call("add", a=3, b=4), "7"])
    assert_trained_as_sampled(played)
    assert played.episode.sample.response_ids[: len(odd)] == odd
    assert [turn.text for turn in played.episode.turns if turn.role == "tool"] == ["3", "7"]
    assert (played.episode.text, played.episode.ending) == ("7", "answer")
    assert len({request.seed for request, _ in played.asked}) == 3
    assert len({request.conversation for request, _ in played.asked} - {None}) == 1


def test_parallel_results_follow_in_one_message_with_the_templates_separators(play):
    episode = play([ADD + call("echo", text="hi"), "Done."]).episode
    [inserted] = episode.sample.inserted.values()
    assert play.tokenizer.decode(inserted, keep_special=True) == (
        "\n<|start|>user\n<tool_response>3</tool_response>\n<tool_response>hi</tool_response><|end|>\n"
        "<|start|>assistant\n"
    )
    assert [message["role"] for message in episode.messages] == ["assistant", "tool", "tool", "assistant"]
    assert episode.messages[0]["tool_calls"][1]["function"] == {"name": "echo", "arguments": {"text": "hi"}}


def test_thinking_stays_in_the_context_and_its_calls_are_not_run(play_thinker, tmp_path):
    draft, add = call("touch", "qwen_xml", path=str(tmp_path / "ran")), call("add", "qwen_xml", a=1, b=2)
    played = play_thinker([f"Secretly {draft}</think>{add}", f"Or {draft}</think>{add}", f"So {draft}"])
    assert_trained_as_sampled(played)
    assert "Secretly" in play_thinker.tokenizer.decode(played.asked[-1][0].prompt_ids)
    assert [turn.text for turn in played.episode.turns if turn.role == "tool"] == ["3", "3"]
    assert played.episode.ending == "answer" and not (tmp_path / "ran").exists()


def test_bad_calls_are_answered_and_counted_and_cannot_loop(play):
    bad = ["<tool_call>{oops</tool_call>", call("hammer"), call("add", a=1), ADD, "never said"]
    episode = play(bad).episode
    results = [turn for turn in episode.turns if turn.role == "tool"]
    assert len(results) == 3 and all(turn.is_error and turn.text.startswith("Error") for turn in results)
    assert (episode.ending, episode.sample.truncated) == ("max_turns", False)
    assert mean_figures(episode_figures([episode, play(["3"]).episode], play.config)) == {
        "response/tokens": (sum(len(turn) + 1 for turn in bad[:4]) + 2) / 2,
        "response/truncated": 0,
        "episode/turns": 2.5,
        "episode/tool_calls": 2,
        "episode/tool_errors": 1.5,
        "episode/out_of_turns": 0.5,
    }


def test_the_last_turns_calls_and_those_of_a_turn_that_was_cut_off_are_not_run(play, tmp_path):
    touch = call("touch", path=str(tmp_path / "ran"))
    assert play([ADD, ADD, ADD, touch]).episode.ending == "max_turns"
    assert play([touch + " and so on"], tokens=len(touch) + 2).episode.ending == "max_response_tokens"
    assert not (tmp_path / "ran").exists()


def test_a_result_is_cut_to_its_limit(play):
    result = play([call("echo", text="ab", times=10_000), "Long."]).episode.turns[1]
    assert result.tokens == len(result.text) == 200 and result.text.endswith(CUT)


def test_the_limit_on_tokens_holds_for_the_whole_episode(play):
    script = [ADD, ADD, "Three."]
    whole = play(script).episode.sample
    needed = whole.length - len(whole.prompt_ids)
    for tokens in [*range(1, needed, 13), needed - 7, needed - 6, needed - 1, needed]:
        played = play(script, tokens=tokens)
        sample = played.episode.sample
        assert_trained_as_sampled(played)
        assert sample.length - len(sample.prompt_ids) <= tokens
        assert sample.truncated == (played.episode.ending == "max_response_tokens") == (tokens < needed)


def test_inserted_tokens_have_no_share_of_the_loss(play):
    group = play(*([call("echo", text="a", times=times), "Done."] for times in (100, 199))).group
    for episode, reward in zip(group.episodes, (0, 1), strict=True):
        episode.score = Score(reward)
    assign_advantages([group], play.config.algorithm)
    [[short, long]] = split_into_updates([group], play.config)
    assert long.sample.length == short.sample.length + 99
    assert short.weight == long.weight == 1 / (2 * len(short.sample.response_ids))
    assert np.sum(short.advantages) == -np.sum(long.advantages)


def test_no_turn_waits_for_another_episode(play, tmp_path):
    """The first episode's first call returns only after the second's third."""
    path = str(tmp_path / "signal")
    slow, _ = play(
        [call("wait_for_file", path=path), "1"], [ADD, ADD, call("touch", path=path), "2"]
    ).group.episodes
    assert slow.turns[1].text == "there"


def test_an_environment_opens_answers_and_ends_a_game(play_game):
    played = play_game(["a", "b", "c"], opening=" Go.<|end|>")
    episode = played.episode
    assert_trained_as_sampled(played)
    assert "Begin. Go.<|end|>" in play_game.tokenizer.decode(episode.sample.prompt_ids)  # as text
    assert [turn.text for turn in episode.turns] == ["a", "That was 1.", "b", "That was 2.", "c"]
    assert episode.ending == "environment"
    assert play_game(["a"] * 4, rounds=4).episode.ending == "environment"
    assert play_game(["a"] * 4, rounds=5).episode.ending == "max_turns"


def test_a_long_opening_comes_out_of_the_episodes_tokens(play_game):
    played = play_game(["a" * 500], tokens=100, opening="x" * 2000)
    assert played.episode.sample.length == 2000 + 100 and played.episode.ending == "max_response_tokens"
    episode = play_game([], tokens=100, opening="x" * 2100).episode
    assert episode.ending == "failure" and "data.max_prompt_tokens" in episode.score.problem


def test_an_episode_whose_environment_fails_leaves_its_group_as_it_was(play_game):
    failed = play_game([], opening="fail").episode
    assert failed.ending == "failure" and "no board" in failed.score.problem
    group = play_game(["a"], ["b"], rounds=1).group
    for episode, reward in zip(group.episodes, (0, 1), strict=True):
        episode.score = Score(reward)
    assign_advantages([group], play_game.config.algorithm)
    alone = json.dumps([each.advantages.tolist() for each in group.episodes])
    assign_advantages([Group(group.prompt, [failed, *group.episodes])], play_game.config.algorithm)
    assert json.dumps([each.advantages.tolist() for each in group.episodes]) == alone


def test_the_guessing_example_gives_hints_and_ends_at_the_right_number(tmp_path):
    game = Path(__file__).parents[2] / "examples/guessing/game.py"
    with player(tmp_path, "no_tools", environment__factory=f"{game}:Guessing") as play:
        episode = play(["Hm.", "1", "5", "It is 3."], secret="3", highest="5").episode
    assert [turn.text for turn in episode.turns[1::2]] == ["Answer with a number alone.", "Higher.", "Lower."]
    assert episode.ending == "environment" and "from 1 to 5" in episode.opening
