import subprocess
import sys
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rltui_engine.rewards.answers import marked_answer, read_number
from rltui_engine.rewards.attempts import STYLES
from rltui_engine.rewards.builtin import countdown, exact, format_, length, math
from rltui_engine.rewards.maths import final_answer

GSM8K = "She sold 48/2 = <<48/2=24>>24 clips.\nThat is 48+24 = <<48+24=72>>72 in all.\n#### 72"


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("#### 72", GSM8K),
        (GSM8K, GSM8K),
        ("So \\boxed{72}. That took 3 steps.", GSM8K),
        ("First \\boxed{70}, no: $\\boxed{\\text{72 clips}}$", "72"),
        ("<think>\\boxed{5}</think> She sold 72 clips.", "72"),
        ("<answer> 72.0 </answer>", "72"),
        ("#### Step 2: add\n48 + 24 = 72", "72"),
        ("#### 72\nQuestion 2 is next", "72"),
        ("The answer is **72** clips in 2 months.", "72"),
        ("**Final Answer:**\n\n72 clips in 2 months", "72"),
        ("The answer is 48 + 24 = 72.", "72"),
        ("48+24=72", "72"),
        ("Answer: To solve this, add 48 and 24.\nThat gives 72.", "72"),
        ("The answer is not 5, it is 72.", "72"),
        ("Answer:\n\\[\n\\frac{1}{2}\n\\]", "0.5"),
        ("The area is 72 cm^2.", "72"),
        ("The answer is New York City.", "New York City"),
        ("48 + 24 = 70 + 2 = 72", "72"),
        ("It costs $1,200.00.", "1200"),
        ("It costs $5 for one and $1,200 for all.", "#### 1,200"),
        ("\\boxed{\\$1{,}200}", "1200"),
        ("\\boxed{1\\,200}", 1200),
        ("It falls to −3°C", "-3"),
        ("He is down to -$3.", "-3"),
        ("Pages 2-3", "3"),
        ("x = 5", "5"),
        ("So $x = 5$, the value of $x$.", "5"),
        ("It is 3/4 of the cake.", "0.75"),
        ("\\boxed{\\dfrac34}", "3/4"),
        ("\\boxed{-\\frac{1}{2}}", "-0.5"),
        ("\\boxed{2\\frac{1}{2}}", "2.5"),
        ("0.333333", "1/3"),
        ("The answer is 25%.", "25"),
        ("25\\%", "0.25"),
        ("About 1.5 million", "1500000"),
        ("1e3", "1000"),
        ("7", "007"),
        ("\\boxed{90^\\circ}", "90"),
        ("The answer is (B).", "B"),
        ("\\boxed{\\text{Paris}}", "paris"),
        ("4", ["3", "4"]),
        ("That leaves $ \\frac{3}{4} $.", "0.75"),
        ("He had 5 $ and now he has 10 $.", "10"),
        ("He paid 5 $, 10 $", "10"),
        ("He pays $ 5 + $ 6 = $ 11 for them.", "11"),
        ("There are 6.02 × 10²³ atoms in it.", "6.02e23"),
        ("The answer is $3 \\cdot 10^8$ m/s.", "300,000,000"),
        ("\\boxed{10^{-7}}", "1E-7"),
        ("It is \\boxed{\\frac{1}{2}} or \\boxed{0.5}.", "0.5"),
        ("One costs \\boxed{3} and all of them cost \\boxed{6}.", "6"),
        ("\\boxed{3 + 3} = \\boxed{6}", "6"),
        ("\\boxed{\\boxed{6}}", "6"),
        ("The roots are $\\boxed{12}$ and $\\boxed{15}$.", "12, 15"),
    ],
)
def test_math_accepts(response, answer):
    assert math(response, answer) == 1


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("", "72"),
        ("She sold 24 clips.", GSM8K),
        ("72 is wrong, so it is 73", "72"),
        ("\\boxed{73} and not 72", "72"),
        ("It is 172.", "72"),
        ("It is 7.2", "72"),
        ("-72", "72"),
        ("0.33", "1/3"),
        ("0.0000001", "0.0000002"),
        ("12345678901234567891", "12345678901234567890"),
        ("0.5%", "50%"),
        ("15 - 91", "-76"),
        ("\\boxed{8 \\times 9}", "72"),
        ("I don't know", "0"),
        ("<think>72</think>No idea", "72"),
        ("\\boxed{2.5 \\times 10^{-21}}", "3.5e-21"),
        ("\\boxed{2.5 \\times 10^{21}}", "21"),
    ],
)
def test_math_rejects(response, answer):
    assert math(response, answer) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("response", "answer", "score"),
    [
        ("\\boxed{\\frac{1}{\\sqrt{2}}}", "\\frac{\\sqrt{2}}{2}", 1),
        ("So we get $(x+1)^2$.", "x^2 + 2x + 1", 1),
        ("The answer is $2\\sqrt{2}$, for 3 reasons.", "The root is $\\boxed{\\sqrt{8}}$.", 1),
        ("\\boxed{2^{10}}", "1024", 1),
        ("\\boxed{\\{2, 1\\}}", "\\{1,2\\}", 1),
        ("\\boxed{(2, 1)}", "(1,2)", 0),
        ("\\boxed{2\\pi}", "2", 0),
        ("The answer is 2\\pi", "2", 0),
        ("\\boxed{2x}", "2", 0),
        ("\\boxed{71, 72}", "72", 0),
        ("The answer is 72 or 73.", "72", 0),
        ("The answer is 71 or 72.", "72", 0),
        ("\\boxed{x = 71, x = 72}", "72", 0),
        ("#### 71 72 73", "72", 0),
        ("\\boxed{1/0}", "0", 0),
        ("So the cosine is $ \\frac{\\sqrt{5}}{3} $.", "\\frac{\\sqrt{5}}{3}", 1),
        ("So the cosine is $\\frac{\\sqrt{5}}{3} $.", "$ \\frac{\\sqrt{5}}{3} $", 1),
        ("The answer is $ x^2 + 1$, as 2 steps show.", "1 + x^2", 1),
        ("So the cosine is $ \\frac{\\sqrt{5}}{3} $.", "3", 0),
        ("\\boxed{\\frac{5}{2} \\times 10^{21}}", "2.5e21", 1),
        ("\\boxed{\\frac{1}{10^{9}}}", "1e-9", 1),
        ("\\boxed{\\frac{1}{10^{8}}}", "1e-9", 0),
        ("The roots are $\\boxed{6}$ and $\\boxed{-5}$.", "-5, 6", 1),
        ("\\[ x_1 = \\boxed{-5}, \\quad x_2 = \\boxed{6} \\]", "x = -5 or x = 6", 1),
        ("One root is \\boxed{-5}.\n\nThe other is \\boxed{6}.", "\\{-5, 6\\}", 1),
        ("\\boxed{6, -5}", "They are $\\boxed{-5}$ and $\\boxed{6}$.", 1),
        ("\\boxed{1}, \\boxed{2}, \\boxed{3} and \\boxed{4}", "4, 3, 2, 1", 1),
        ("\\boxed{1}, \\boxed{-5} and \\boxed{6}", "-5, 6", 0),
        ("\\boxed{15}", "12, 15", 0),
        ("It is $\\boxed{-5}$ or $\\boxed{6}$.", "6", 0),
        ("It is \\boxed{5} cm, or perhaps \\boxed{6} cm.", "6", 0),
        ("$\\boxed{5} \\text{ and } \\boxed{6}$", "6", 0),
        ("\\boxed{4} \\boxed{5} \\boxed{6}", "6", 0),
    ],
)
def test_math_compares_formulas(response, answer, score):
    assert math(response, answer) == score


@pytest.mark.parametrize(
    "answer", [None, "", "An essay on why the sky looks blue by day", {"a": 1}, '{"a": 5}', [{"a": 5}]]
)
def test_math_cannot_judge_without_a_reference(answer):
    assert math("5", answer) is None


@given(
    value=st.fractions(-(10**9), 10**9, max_denominator=50),
    style=st.sampled_from(
        ["{}", "#### {}", "\\boxed{{{}}}", "Of 3 ways, the answer is {}.", "She has {} left."]
    ),
)
def test_any_number_equals_itself_and_not_its_neighbour(value, style):
    text = style.format(f"{value.numerator:,}" if value.denominator == 1 else value)
    assert (math(text, str(value)), math(text, str(value + Fraction(1)))) == (1, 0)


@given(
    digits=st.decimals("-9.99", "9.99", places=2).filter(bool),
    exponent=st.integers(-300, 300),
    power=st.sampled_from(
        ["{}e{}", "{} \\times 10^{{{}}}", "{}\\,\\cdot\\,10^{{{}}}", "{} x 10^{}", "{}*10^({})"]
    ),
    style=st.sampled_from(
        ["\\boxed{{{}}}", "The answer is {} kg.", "So we get $ {} $.", "It has {} of them."]
    ),
)
def test_a_power_of_ten_is_read_exactly(digits, exponent, power, style):
    text = style.format(power.format(digits, exponent))
    assert [math(text, f"{digits}e{exponent + off}") for off in (0, 1)] == [1, 0]


@given(
    values=st.lists(st.integers(-2000, 2000), min_size=1, max_size=6, unique=True),
    between=st.sampled_from([", ", " and ", "$ or $", ", \\quad x = ", " \\text{ or } ", "\\), \\("]),
)
def test_a_list_of_boxes_is_one_answer(values, between):
    text = "At first \\boxed{0.5}. But it is " + between.join(f"\\boxed{{{value}}}" for value in values)
    assert marked_answer(text) == ", ".join(map(str, values))


PIECES = [
    *"{}()$.,-/=*^ \n\\019e%x×²⁻٣",
    "10",
    "10^",
    "\\boxed{",
    "\\text{",
    "\\frac",
    "\\times",
    " or ",
    "####",
]


@settings(max_examples=600)
@given(st.lists(st.sampled_from([*PIECES, "answer is", "<answer>", "</answer>", "</think>"]), max_size=30))
def test_any_text_is_read_without_an_exception(pieces):
    text = "".join(pieces)
    assert all(isinstance(value, Fraction) for value in read_number(final_answer(text) or text))
    assert countdown(text, nums=[1, 9], target=10) in (0, 1)


@pytest.mark.slow
@given(
    st.lists(
        st.sampled_from([*"{}$.,-/= \n019e%x", "\\boxed{", "####", "answer is", "\\frac", "<answer>", "٣"])
    )
)
def test_no_response_makes_a_built_in_raise(pieces):
    response = "".join(pieces)
    assert {math(response, "1"), format_(response), countdown(response, nums=[1, 9], target=10)} <= {0, 1}


@pytest.mark.parametrize(
    "piece", ["9", "\\boxed{", "<answer>", "#### x\n", "answer is ", "$", " ", "1,", "\\(", "$ ", "10^", "1."]
)
def test_a_response_that_repeats_itself_is_scored(piece):
    assert math("Hmm so " + piece * 20_000 + " no idea", "72") == 0


@pytest.mark.slow
def test_model_output_is_never_executed(tmp_path):
    code = f"open('{tmp_path}/ran', 'w')"
    for text in (
        code,
        f"1+{code}",
        f"\\boxed{{{code}}}",
        f"\\boxed{{\\{{\\text{{{code}}}, 1\\}}}}",
        f"$2*{code}$",
    ):
        assert math(text, "\\sqrt{2}") == countdown(text, numbers=[1, 2], target=3) == 0
    assert list(tmp_path.iterdir()) == []


def test_plain_numbers_load_no_heavy_library():
    program = (
        "import sys, rltui_engine.usercode.worker; from rltui_engine.rewards import functions, builtin;"
        "assert builtin.math('It is 3/4.', '#### 0.75') and not builtin.math('No.', '1');"
        "assert not builtin.math('It is 5.', 'key');"
        f"[builtin.math(style.format(5), '5') for style in {STYLES!r}];"  # or every check would wait
        "print(*{'sympy', 'numpy', 'torch', 'yaml'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


@pytest.mark.parametrize(
    ("response", "score"),
    [
        ("<answer>(8 - 2) / 3 * 3</answer>", 1),
        ("So: \\boxed{8 \\div 3 \\times 3 - 2 = 6}", 1),
        ("Thinking.\n8 - 2 + 3 - 3", 1),
        ("<answer>8 - 2</answer>", 0),
        ("<answer>8 - 2 + 3 - 3 + 0</answer>", 0),
        ("<answer>8 + 2 + 3 + 3 = 6</answer>", 0),
        ("<answer>8 / (3 - 3) - 2</answer>", 0),
        ("<answer>8 ** 3 ** 3 ** 2</answer>", 0),
    ],
)
def test_countdown(response, score):
    assert countdown(response, numbers="[2, 3, 3, 8]", target="6") == score
    assert countdown(response, answer={"numbers": [8, 3, 3, 2], "target": 6}) == score


def test_exact_format_and_length():
    assert [exact(text, "007") for text in (" 007\n", "7", "007.")] == [1, 0, 0]
    assert (exact("b", ["a", "b"]), exact("", None)) == (1, None)
    assert [format_(text) for text in ("\\boxed{1}", "#### 1", "<answer>1</answer>", "\\boxed{}", "1")] == [
        1,
        1,
        1,
        0,
        0,
    ]
    assert [format_(text, r"^<think>.*</think>") for text in ("<think>\n</think>1", "1")] == [1, 0]
    assert [length(tokens, 100, 80) for tokens in (80, 90, 100, 500)] == [0, -0.5, -1, -1]
    assert length(25, 100) == -0.25
