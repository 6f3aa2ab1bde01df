"""Reads a script's statements and words. Redirections and here-documents are passed over.

tree-sitter-bash (0.25) can't do this job. With no error, it ends the word `$A/$B/c` at the second `$`,
and joins the lines after `A=1 B=2` or `a | b | c` into one command. It rejects `${X:-['a','b']}`.
"""

from __future__ import annotations

import re

from rltui_engine.encoding import Unreadable
from rltui_engine.importers.shell.syntax import (
    Arithmetic,
    Assignment,
    Block,
    Branch,
    Command,
    For,
    Function,
    Opaque,
    Parameter,
    Subshell,
    Test,
    Text,
    While,
    Word,
)

DECLARATIONS = ("export", "local", "declare", "typeset", "readonly")
WORD_ENDS = " \t\n;&|()<>"
NAME = r"[A-Za-z_][A-Za-z0-9_]*"
OTHER_EXPANSION = "a kind of ${…} that only bash can work out"

_PLAIN = r"""[^\s;&|()<>\\'"`$}\]]+|."""
_OPERATOR = r":?[-=+?]|##?|%%?|//?|,,|\^\^|:|"
_OUTPUT = "a command's output"
_NO_REDIRECTION = re.compile(r"\|\||2>&1|[2&]?> ?/dev/null")  # of any output that is wanted
_END = r"(?=[\s;&|()<>]|\Z)"
_BLOCK_END = rf"\Z|\)|;;|;&|(then|elif|else|fi|do|done|esac|\}}){_END}"
_SUCCEED: Block = [Command(((Text("true"),),), 0)]
_FAIL: Block = [Command(((Text("false"),),), 0)]


def parse(text: str, line: int = 1) -> Block:
    parser = _Parser(text.replace("\r\n", "\n"), line)
    block = parser.block()
    if not parser.at_end:
        raise Unreadable(f"`{parser.text[parser.position :].split()[0][:20]}` closes nothing", parser.line)
    return block


class _Parser:
    """Reads statements, then the words in them. It only moves forward, so reading takes linear time."""

    def __init__(self, text: str, line: int) -> None:
        self.text = text
        self.position = 0
        self.line = line
        self._here_documents: list[str] = []  # the delimiters of those that start after this line

    def peek(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern, re.DOTALL).match(self.text, self.position)

    def take(self, pattern: str) -> re.Match[str] | None:
        if match := self.peek(pattern):
            self.position = match.end()
            self.line += match[0].count("\n")
        return match

    def expect(self, pattern: str, problem: str, line: int) -> re.Match[str]:
        if match := self.take(pattern):
            return match
        raise Unreadable(problem, line)

    @property
    def at_end(self) -> bool:
        return self.position >= len(self.text)

    def block(self) -> Block:
        statements: Block = []
        while self._blank_lines() and not self.peek(_BLOCK_END):
            chain = self._chain()
            statements += [Subshell(chain), *_SUCCEED] if self.take("&") else chain
            self.take(r";(?![;&])")
        return statements

    def _block_until(self, closer: str, opener: str) -> Block:
        line = self.line
        body = self.block()
        self.expect(closer, f"`{opener}` is never closed", line)
        return body

    def _blanks(self) -> None:
        self.take(r"(?:[ \t]|\\\n)*+(#[^\n]*)?")

    def _blank_lines(self) -> bool:
        """Moves past blank lines, comments and here-documents. False at the end of the script."""
        self._blanks()
        while self.take(r"\n"):
            for delimiter in self._here_documents:
                while not self.at_end and self.expect(r"[^\n]*\n?", "", 0)[0].strip("\t\n") != delimiter:
                    pass
            self._here_documents.clear()
            self._blanks()
        return not self.at_end

    def _chain(self) -> Block:
        """Reads pipelines joined by && and ||, where each after the first may or may not run."""
        line, start = self.line, self.position
        statements = after_success = self._pipeline()
        while match := self.peek(r"&&|\|\|"):
            labels = self._labels(start)
            self.take("..")
            self._blank_lines()
            optional = self._pipeline()
            if match[0] == "&&":
                after_success.append(Branch(optional, [], line, labels))
            else:
                statements.append(Branch([], optional, line, labels))
            after_success = optional if match[0] == "&&" else statements
        return statements

    def _pipeline(self) -> Block:
        line = self.line
        is_negated = self.expect(r"(?:(?:!|time)[ \t]+)*+", "", line)[0].count("!") % 2
        stages = [self._statement()]
        while self.take(r"\|(?!\|)&?"):
            self._blank_lines()
            stages.append(self._statement())
        pipeline: Block = stages[0] if len(stages) == 1 else [Subshell(stage) for stage in stages]
        return [*pipeline, *([Branch(_FAIL, _SUCCEED, line)] if is_negated else [])]

    def _statement(self) -> Block:
        compound = self._compound()
        if compound is None and (opener := self.peek(rf"(\[|test){_END}")):
            words = tuple(word for word in self._command().items if not isinstance(word, Assignment))
            return [Test(words[1 : -1 if opener[0] == "[" else None], is_double=False)]
        if compound is None:
            return [self._command()]
        while self._redirection():
            pass
        return compound

    def _compound(self) -> Block | None:
        line = self.line
        if self.peek(r"\(\("):
            return [self._let()]
        if self.take(r"\("):
            return [Subshell(self._block_until(r"\)", "("))]
        if match := self.take(r"function[ \t]+([\w:.-]++)(?:[ \t]*\(\))?|([\w:.-]++)[ \t]*\([ \t]*\)"):
            self._blank_lines()
            return [Function(match[1] or match[2], self._statement())]
        match (keyword := self.take(rf"(if|case|for|select|while|until|\{{|\[\[){_END}")) and keyword[0]:
            case "if":
                return self._if(line)
            case "case":
                return self._case()
            case "for":
                return self._for()
            case "select":
                asking = Command(((Text("read"),), *self._command().items[:1]), line)
                return [While([asking], self._loop_body(line), line)]
            case "while" | "until" as kind:
                condition = self._block_until("do", "while")
                condition += [Branch(_FAIL, _SUCCEED, line)] if kind == "until" else []
                return [While(condition, self._block_until("done", "do"), line)]
            case "{":
                return self._block_until(r"\}", "{")
            case "[[":
                return [self._test()]
        return None

    def _let(self) -> Test:
        line = self.line
        self.take(r"\(\(")
        return Test(((Arithmetic(self.arithmetic(), line),), (Text("-ne"),), (Text("0"),)))

    def _test(self) -> Test:
        line = self.line
        inside = _Parser(self.expect(rf"(.*?)\s\]\]{_END}", "`[[` is never closed", line)[1] + " ", line)
        words: list[Word] = []
        while "=~" not in inside.text and inside._blank_lines():  # a regular expression is left to bash
            operator = inside.take(r"&&|\|\||[;&|()<>]")
            words.append((Text(operator[0]),) if operator else inside.word())
        return Test(tuple(words))

    def _if(self, line: int) -> Block:
        start = self.position
        condition = self.block()
        labels = self._labels(start)
        self.expect("then", "`if` is never closed", line)
        then = self.block()
        if self.take("elif"):
            otherwise = self._if(line)
        else:
            otherwise = self.block() if self.take("else") else _SUCCEED
            self.expect("fi", "`if` is never closed", line)
        return [*condition, Branch(then, otherwise, line, labels)]

    def _case(self) -> Block:
        line, unclosed = self.line, "`case` is never closed"
        self._blanks()
        start, subject = self.position, self.word()
        name = self._excerpt(start)
        self._blank_lines()
        self.expect("in", unclosed, line)
        arms = []
        while self._blank_lines() and not self.peek(f"esac{_END}"):
            self.take(r"\(")
            start = self.position
            words: list[Word] = []
            while not words or self.take(r"\|"):
                self._blanks()
                words += [(Text("||"),), subject, (Text("=="),), self.word()]
                self._blanks()
            label = f"{name} matches {self._excerpt(start)}"
            is_readable = not self.word(")\n")
            self.expect(r"\)", unclosed, line)
            test = Test(tuple(words[1:]) if is_readable else ())
            arms.append((test, label, self.block(), self.expect(r";;&?|;&|", unclosed, line)[0]))
        self.expect("esac", unclosed, line)
        rest = then = _SUCCEED
        for test, label, body, end in reversed(arms):
            then = body + {";&": then, ";;&": rest}.get(end, [])
            rest = [test, Branch(then, rest, line, (label, f"{name} matches no pattern"))]
        return rest

    def _for(self) -> Block:
        line = self.line
        self._blanks()
        if self.peek(r"\(\("):
            return [While([self._let()], self._loop_body(line), line)]
        name = self.expect(NAME, "`for` needs a variable's name", line)[0]
        self._blanks()
        listed = self._command().items[1:] if self.peek(f"in{_END}") else ((Parameter("@", True, line),),)
        words = tuple(word for word in listed if not isinstance(word, Assignment))
        return [For(name, words, self._loop_body(line), line)]

    def _loop_body(self, line: int) -> Block:
        self.take(r"[ \t]*;")
        self._blank_lines()
        self.expect("do", "`for` has no `do`", line)
        return self._block_until("done", "do")

    def _labels(self, start: int) -> tuple[str, str]:
        condition = self._excerpt(start)
        return f"{condition} holds", f"{condition} does not hold"

    def _excerpt(self, start: int) -> str:
        """What has been read since `start`, for a message."""
        words = self.text[start : min(self.position, start + 500)].replace("\\\n", " ").split()
        text = " ".join(words).strip("; ")
        return f"`{text[:59]}…`" if len(text) > 60 else f"`{text}`"

    def _command(self) -> Command:
        line, start = self.line, self.position
        items: list[Word | Assignment] = []
        may_assign, declares = True, False
        while True:
            if self._redirection():
                continue
            if self.peek(r"[\n;&|()]|\Z"):
                break
            if may_assign and (assignment := self._assignment()):
                items.append(assignment)
                continue
            declares |= may_assign and bool(self.peek(f"({'|'.join(DECLARATIONS)}){_END}"))
            may_assign = declares
            items.append(self.word())
        if self.position == start or self.peek(r"\("):
            raise Unreadable(f"`{self.text[self.position :][:1]}` is out of place", self.line)
        return Command(tuple(items), line)

    def _assignment(self) -> Assignment | None:
        line = self.line
        match = self.take(rf"({NAME})(\[[^]\s]*\])?(\+?)=(\(?)")
        if not match:
            return None
        name, index, plus, bracket = match.groups()
        words = self._array(line) if bracket else (self.word(),)
        if index:
            return Assignment(name, ((Opaque("an assignment to one element of an array", line),),), True)
        return Assignment(name, words, bool(bracket), bool(plus))

    def _array(self, line: int) -> tuple[Word, ...]:
        words = []
        while self._blank_lines() and not self.peek(r"[;&|()<>]"):
            words.append(self.word())
        self.expect(r"\)", "an array's ( is never closed", line)
        return tuple(words)

    def _redirection(self) -> bool:
        self._blanks()
        if self.take(r"[<>]\("):
            self._block_until(r"\)", "$(")
            return True
        match = self.take(r"[0-9]*+(<<<|<<-?|>>|[<>]&|>\||<>|[<>])|&>>?")
        if match:
            self._blanks()
            start = self.position
            self.word()
            if match[1] in ("<<", "<<-"):
                self._here_documents.append(re.sub(r"""['"\\]""", "", self.text[start : self.position]))
        return bool(match)

    def word(self, ends: str = WORD_ENDS, quoted: bool = False) -> Word:
        parts: list[Text | Parameter | Arithmetic | Opaque] = []
        while not self.at_end and self.text[self.position] not in ends:
            parts += self._part(quoted)
        return tuple(parts)

    def arithmetic(self) -> Word:
        """Reads what follows `((`, up to the parentheses that close it."""
        line, open_parentheses = self.line, 2
        parts: Word = ()
        while open_parentheses:
            parts += self.word("()", quoted=True)
            bracket = self.expect(r"[()]", "a (( is never closed", line)[0]
            open_parentheses += 1 if bracket == "(" else -1
            parts += (Text(bracket, True),)
        return (Text("((", True), *parts)

    def _part(self, quoted: bool) -> Word:
        line = self.line
        if self.take(r"\\\n"):
            return ()
        if match := self.take(r'\\([$`"\\])' if quoted else r"\\(.)"):
            return (Text(match[1], True),)
        if self.take(r'"' if quoted else r'\$?"'):
            inside = self.word('"', quoted=True)
            self.expect('"', 'a " is never closed', line)
            return inside or (Text("", True),)
        if not quoted and self.take("'"):
            return (Text(self.expect(r"([^']*)'", "a ' is never closed", line)[1], True),)
        if not quoted and self.take(r"\$'"):
            text = self.expect(r"((?:[^'\\]|\\.)*+)'", "a ' is never closed", line)[1]
            return (Opaque("escapes in $'…'", line) if "\\" in text else Text(text, True),)
        if self.take("`"):
            comment = self.expect(r"((?:[^`\\]|\\.)*+)`", "a ` is never closed", line)[1]
            # `# like this` is how people put a comment between continued lines.
            return () if re.fullmatch(r"\s*#.*", comment) else (Opaque(_OUTPUT, line),)
        return self._expansion(quoted) or (Text(self.expect(_PLAIN, "it ends early", line)[0], quoted),)

    def _expansion(self, quoted: bool) -> Word:
        line = self.line
        if self.take(r"\$\(\("):
            return (Arithmetic(self.arithmetic(), line),)
        if self.take(r"\$\("):
            program = self.peek(r"[ \t]*([\w./~-]{1,60})(?![\w=])")
            start, body = self.position, self._block_until(r"\)", "$(")
            is_plain = not re.search("[|>]", _NO_REDIRECTION.sub("", self.text[start : self.position]))
            what = f"the output of `{program[1]}`" if program else _OUTPUT
            return (Opaque(what, line, body if is_plain else None),)
        if self.take(r"\$\{"):
            return (self._braced(quoted),)
        if match := self.take(rf"\$({NAME}|[0-9@*#?$!-])"):
            return (Parameter(match[1], quoted, line),)
        return ()

    def _braced(self, quoted: bool) -> Parameter | Opaque:
        line, unclosed = self.line, "a ${ is never closed"
        is_length = self.take(r"#(?=[\w@*])")
        name = self.take(rf"{NAME}|[0-9]{{1,9}}|[@*#]")
        index = None
        if name and self.take(r"\["):
            index = self.word("]}")
            self.take(r"\]")
        operator = self.expect(_OPERATOR, unclosed, line)[0]
        # Double quotes around the whole quote a default value, but not a pattern.
        argument = self.word("}", quoted and operator.lstrip(":") in ("-", "=", "+"))
        self.expect(r"\}", unclosed, line)
        if not name or (argument and not operator):
            return Opaque(OTHER_EXPANSION, line)
        return Parameter(name[0], quoted, line, index, "length" if is_length else operator, argument)
