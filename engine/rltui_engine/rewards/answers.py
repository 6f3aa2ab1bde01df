"""Finds the final answer in a response, and reads it as a number where it is one."""

from __future__ import annotations

import re
from fractions import Fraction

_LONGEST_ANSWER = 1000
_MOST_BOXES = 8
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
# What stands between two boxes of one list: an "or" in mid-sentence, or no word but "and".
_LISTING = re.compile(
    r"[^.?!]{0,30}\bor\b[^.?!]{0,30}"
    r"|(?:[ $*,;]|\s*\band\b\s*|\\(?:q?quad|\W)|[A-Za-z](?:_\{?\d\}?)? ?=){0,20}"
)
_TAGS = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL | re.IGNORECASE)
_HASHES = re.compile(r"(?<!#)####(?!#)[ \t]*(\S[^\n]*)")
_PHRASE = re.compile(
    r"(?:\banswer(?: to [^\n.:]{1,40}?)?\**"
    r"(?: (?:is|would be|will be)\b\**:?|\**[ \t]?[:=])|^A:)[*\s]*(?=([^\n]+))",
    re.IGNORECASE | re.MULTILINE,
)
# "Answer: First we add 3 and 4" opens the working, and "Answer: \\[" a formula on later lines.
_NO_ANSWER_YET = re.compile(r"not\b|(?:[A-Za-z']+,? ){3}.*\d|\W*$")
_MATH_SPAN = re.compile(
    r"\$\$([^$]{1,300})\$\$|\$(?! )([^$\n]{1,300})(?<! )\$(?!\d)|\\[(\[](.{1,300}?)\\[)\]]"
    # With spaces inside, the dollars may be two prices, so no prose may stand between them.
    r"|\$(?![,.;]|[^$\n]{0,300} [A-Za-z]{2,} [\w$])([^$\n]{1,300})\$(?![\w\\]| \d)",
    re.S,
)

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_NUMBER = re.compile(
    rf"(?P<minus>(?<![\w)])-)?[$€£¥₹]?(?P<late_minus>(?<=[$€£¥₹])-)?(?<![\d.])(?:(?P<whole>\d+) (?=\d+/\d))?"
    rf"(?P<digits>{_DIGITS})(?:e(?P<exponent>[+-]?\d{{1,3}})\b)?(?: ?/ ?(?P<below>{_DIGITS}))?"
    rf"(?P<percent> ?%| per ?cent\b)?(?: (?P<scale>{'|'.join(_SCALES)})\b)?",
    re.IGNORECASE | re.ASCII,
)
_FRACTION = re.compile(r"\\[dt]?frac\s*(?:\{(-?\d+)\}|(\d))\s*(?:\{(\d+)\}|(\d))")
_POWER_OF_TEN = re.compile(
    r"(?<![\d./^])(?:(?P<factor>[\d.]{1,30}) ?(?:\\times|\\cdot|[×·⋅x*]) ?)?10 ?(?:\^|\*\*) ?"
    r"(?:[{(] ?(?P<enclosed>[+-]?\d{1,3}) ?[})]|(?P<bare>[+-]?\d{1,3})(?!\.?\d))"
)
_RAISED = "⁺⁻⁰¹²³⁴⁵⁶⁷⁸⁹"
_LOWERED = str.maketrans(_RAISED, "+-0123456789")
_WRAPPER = re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox)\s*\{([^{}]*)\}")
_UNITS = re.compile(
    r"(?:[ /-]+(?!(?:pi|or|squared|cubed)\b)[^\W\d_]{2,}\.?| [mgslLh]\b|/[a-z]\b|[€£$]| ?°[CF]?)*"
)


def after_thinking(text: str) -> str:
    return text.rpartition("</think>")[2]


def marked_answer(text: str) -> str | None:
    """The last answer in \\boxed{}, in <answer> tags, or after a closing ####."""
    if boxed := boxed_answers(text, only_last_list=True):
        return boxed
    if tagged := _TAGS.findall(text):
        return tagged[-1].strip()
    for found in reversed(list(_HASHES.finditer(text))):
        # Markdown's headings begin the same way, but more follows them.
        if not text[found.end() :].strip() or read_number(found[1]):
            return found[1].strip()
    return None


def stated_answer(text: str) -> str | None:
    """The rest of the line after the last "The answer is" or "Answer:"."""
    stated = _PHRASE.findall(text[-4 * _LONGEST_ANSWER :])
    return stated[-1].strip() if stated and not _NO_ANSWER_YET.match(stated[-1].strip()) else None


def boxed_answers(text: str, only_last_list: bool = False) -> str:
    """What the boxes hold, with commas between. A value that is boxed twice counts once."""
    answers: dict[object, str] = {}
    following = len(text)
    for opening in reversed(list(_BOX.finditer(text))[-_MOST_BOXES:]):
        if not (content := _up_to_closing_brace(text[opening.end() : following])).strip():
            continue
        between = _WRAPPER.sub(r" \1", text[opening.end() + len(content) + 1 : following])
        if answers and only_last_list and not _LISTING.fullmatch(between):
            break
        answers.setdefault(read_number(content) or content.strip(), content.strip())
        following = opening.start()
    return ", ".join(reversed(answers.values()))


def _up_to_closing_brace(text: str) -> str:
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", text[:_LONGEST_ANSWER]):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return text[: brace.start()]
    return ""


def tidy(text: str) -> str:
    """Takes the LaTeX and Markdown off numbers, and leaves their value alone."""
    text = _WRAPPER.sub(r" \1", text).replace("−", "-").replace("{,}", ",").replace(",\\!", ",")
    text = re.sub(r"(?<=\d)(?:\\,|[\u202f\u2009\u00a0])(?=\d{3}\b)", ",", text)
    text = re.sub(r"\b(cm|mm|km|ft|in|units?) ?\^\{?[23]\}?", r"\1", text)
    text = re.sub(r"\^\s*\{?\\circ\}?", "°", text)
    text = re.sub(r"\\([$%])", r"\1", re.sub(r"\\[,;! ]|~|\*\*(?!\d)|(?<!\d)\*\*", " ", text))
    text = re.sub(rf"(?<=10)[{_RAISED}]+", lambda raised: "^" + raised[0].translate(_LOWERED), text)
    return _POWER_OF_TEN.sub(
        lambda power: f"{power['factor'] or 1}e{power['enclosed'] or power['bare']}", " ".join(text.split())
    )


def read_number(text: str) -> frozenset[Fraction]:
    """The values that a text of one number and its units may mean: 50% is 50 or ½. Empty for other text."""
    text = _FRACTION.sub(lambda f: f" {f[1] or f[2]}/{f[3] or f[4]}", tidy(text[:_LONGEST_ANSWER]))
    text = re.sub(r"^(?:\$|\\\(|\\\[)+(.*?)(?:\$|\\\)|\\\])+$", r"\1", text.rstrip(".!* "))
    text = re.sub(r"^[A-Za-z] ?= ?", "", " ".join(text.split())).lstrip("+* ")
    text = re.sub(r"^([-$€£¥₹]+) ", r"\1", text)
    number = _NUMBER.match(text)
    return _values(number) if number and _UNITS.fullmatch(text, number.end()) else frozenset()


def _values(number: re.Match[str]) -> frozenset[Fraction]:
    below = Fraction((number["below"] or "1").replace(",", ""))
    if not below:
        return frozenset()
    value = Fraction(number["digits"].replace(",", "")) * Fraction(10) ** int(number["exponent"] or 0)
    value = value / below + int(number["whole"] or 0)
    if number["minus"] or number["late_minus"]:
        value = -value
    if number["scale"]:  # "in millions of dollars" is often part of the question
        return frozenset({value, value * _SCALES[number["scale"].lower()]})
    return frozenset({value, value / 100} if number["percent"] else {value})


def closing_answer(text: str) -> str | None:
    """The formula or number that prose ends on."""
    text = text[-_LONGEST_ANSWER:]
    spans = list(_MATH_SPAN.finditer(text))
    if spans and not re.search(r"\d", text[spans[-1].end() :]):
        formula = "".join(spans[-1].groups("")).rpartition("=")[2]
        if not (len(formula.strip()) == 1 and formula.strip().isalpha()):  # "... is 5, the value of $x$"
            return formula
    numbers = list(_NUMBER.finditer(tidy(_FRACTION.sub(lambda f: f" {f[1] or f[2]}/{f[3] or f[4]}", text))))
    return numbers[-1][0] if numbers else None


def opening_answer(sentence: str) -> str:
    """The answer that a sentence such as "18 dollars, or $2 for each egg" begins with."""
    sentence = re.split(r"\.\s", sentence[:_LONGEST_ANSWER])[0].rstrip(". ")
    if span := _MATH_SPAN.match(sentence):
        rest = sentence[span.end() :]
        return sentence if re.match(r",? (or|and) [$\\\d]", rest) else "".join(span.groups(""))
    plain = tidy(sentence.rpartition("=")[2])
    number = _NUMBER.search(plain)
    if not number or re.search(r"[\\^{\[(]", plain[: number.start()]):
        return sentence
    rest = plain[number.end() :]
    # More numbers or a formula go on from it: naming several answers earns nothing.
    is_formula = re.match(r"[A-Za-z]\b|pi\b| ?[\\^+*×/:-] ?[\w\\{(]|,? (or|and) [-$]?\d|, ?[-$]?\d", rest)
    return sentence if is_formula and not re.match(r"[-/][a-z]{2}", rest) else number[0]
