"""What a samples file keeps of an episode."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rltui.drawing.lines import text_of
from rltui.drawing.responses import response_lines, shortened
from rltui_engine.jobs.keeping import stored_groups
from rltui_engine.models.random_model import END_ID
from rltui_engine.runs.logprobs import from_marks, to_marks
from rltui_engine.samples import Episode, Group, Prompt, Sample, Score, ToolCall, Turn
from tests.support.data import byte_tokenizer


@pytest.fixture
def tokenizer(tmp_path):
    return byte_tokenizer(tmp_path)


def kept(tokenizer, *groups, marked_tokens=1000):
    stored = stored_groups([Group(Prompt([1], "?"), each) for each in groups], 1, tokenizer, marked_tokens)
    return [each.responses for each in stored]


def spans(response):
    return [span for line in response_lines(response, by_token=True) for span in line]


@given(st.lists(st.tuples(st.text(max_size=30), st.none() | st.floats(-17, 0))))
def test_marks_give_each_token_back_within_seven_points_of_its_probability(tokens):
    text = "".join(each for each, _ in tokens)
    back = from_marks(text, to_marks(tokens))
    for (piece, logprob), (piece_back, logprob_back) in zip(tokens, back, strict=True):
        assert piece == piece_back
        assert (
            logprob_back is None
            if logprob is None
            else abs(math.exp(logprob) - math.exp(logprob_back)) < 0.072
        )
    assert from_marks(text + "!", to_marks(tokens)) == []


def test_any_number_has_a_mark():
    assert to_marks([("a", each) for each in (math.nan, -math.inf, -1e9, 1e-7)]) == "1z1z1z1a"


def test_tokens_are_coloured_and_a_character_of_several_is_as_likely_as_all(tokenizer):
    ids = [*tokenizer.encode_response("aéb"), END_ID]
    logprobs = [math.log(each) for each in (0.99, 0.6, 0.6, 0.01, 0.7)]
    [[response]] = kept(tokenizer, [Episode(Sample([1], ids, logprobs), tokenizer.decode(ids))])
    assert response.transcript is None
    assert spans(response) == [("a", "accent"), ("é", "warn bold"), ("b", "bad underline"), ("∎", "text")]


@pytest.mark.parametrize("seed", range(5))
def test_the_marks_of_any_tokens_fit_their_text(tokenizer, seed):
    ids = random.Random(seed).choices(tokenizer.encode_response("a é漢🙂"), k=30)
    ids += tokenizer.encode_response("漢")[:2]
    [[response]] = kept(tokenizer, [Episode(Sample([1], ids, [-1] * 32), tokenizer.decode(ids))])
    assert response.transcript is None
    assert len(from_marks(response.text, response.logprobs)) == 32


def test_an_episode_keeps_its_turns_and_marks_what_was_not_sampled(tokenizer):
    encode = tokenizer.encode_response
    sample = Sample([1], encode("f4"), [0, -9], inserted={1: encode("<4>")})
    turns = [
        Turn("assistant", "", 1, (ToolCall("f", {}),)),
        Turn("tool", "4", name="f"),
        Turn("assistant", "4", 1),
    ]
    plain = Episode(Sample([1], encode("4"), [0]), "4", turns=turns[-1:])
    unplayed = Episode(Sample([1]), ending="failure", advantages=[])
    [[played, plain, unplayed]] = kept(tokenizer, [Episode(sample, "4", turns=turns), plain, unplayed])
    assert (played.turns, played.ending, plain.turns, plain.ending) == (turns, "answer", [], None)
    assert spans(played) == [("f", "accent"), ("<4>", "dim"), ("4", "bad underline")]
    assert (unplayed.advantage, unplayed.masked, unplayed.ending) == (None, True, "failure")


def test_the_bound_on_marks_favours_each_groups_best_and_worst(tokenizer):
    def episodes():
        ids = tokenizer.encode_response("ten tokens")
        return [Episode(Sample([1], ids, [0] * 10), "ten tokens", Score(each)) for each in (1, 3, 0, 2)]

    groups = kept(tokenizer, episodes(), episodes(), marked_tokens=49)
    assert [[len(each.logprobs or "") for each in group] for group in groups] == [[0, 20, 20, 0]] * 2


@given(st.lists(st.lists(st.text("ab", max_size=9), max_size=3), min_size=1), st.integers(2, 30))
def test_a_shortened_text_keeps_both_ends(texts, most):
    lines = [[(text, "") for text in line] for line in texts]
    whole, short = ("\n".join(map(text_of, each)) for each in (lines, shortened(lines, most)))
    start, cut, end = short.partition("\n… ")
    assert whole.startswith(start)
    assert whole.endswith(end.partition(" …\n")[2]) if cut else short == whole
    assert len(short) <= most + 60
