"""Reads a script's statements. Redirections, here-documents and conditions' tests are passed over.

tree-sitter-bash (0.25) can't do this job. With no error, it ends the word `$A/$B/c` at the second `$`,
and joins the lines after `A=1 B=2` or `a | b | c` into one command. It rejects `${X:-['a','b']}`.
"""

from __future__ import annotations

import re

from rltui_engine.encoding import Unreadable
from rltui_engine.importers.shell.syntax import (
    Assignment,
    Block,
    Branch,
    Command,
    Function,
    Loop,
    Opaque,
    Subshell,
    Text,
    Word,
)
from rltui_engine.importers.shell.words import NAME, WordReader

DECLARATIONS = ("export", "local", "declare", "typeset", "readonly")

_END = r"(?=[\s;&|()<>]|\Z)"
_BLOCK_END = rf"\Z|\)|;;|;&|(then|elif|else|fi|do|done|esac|\}}){_END}"


def parse(text: str, line: int = 1) -> Block:
    parser = _Parser(text.replace("\r\n", "\n"), line)
    block = parser.block()
    if not parser.at_end:
        raise Unreadable(f"`{parser.text[parser.position :].split()[0][:20]}` closes nothing", parser.line)
    return block


class _Parser(WordReader):
    def __init__(self, text: str, line: int) -> None:
        super().__init__(text, line)
        self._here_documents: list[str] = []  # the delimiters of those that start after this line

    def skip_commands(self) -> None:
        self._block_until(r"\)", "$(")

    def block(self) -> Block:
        statements: Block = []
        while self._blank_lines() and not self.peek(_BLOCK_END):
            statements += self._chain()
            self.take(r";(?![;&])|&")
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
        line, statements = self.line, self._pipeline()
        optional: Block = []
        previous = None
        while match := self.take(r"&&|\|\|"):
            self._blank_lines()
            if match[0] != previous or previous == "||":
                optional = []
                statements.append(Branch([optional, []], line))
            optional += self._pipeline()
            previous = match[0]
        return statements

    def _pipeline(self) -> Block:
        self.take(r"(?:(?:!|time)[ \t]+)*+")
        stages = [self._statement()]
        while self.take(r"\|(?!\|)&?"):
            self._blank_lines()
            stages.append(self._statement())
        return stages[0] if len(stages) == 1 else [Subshell(stage) for stage in stages]

    def _statement(self) -> Block:
        compound = self._compound()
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
                return self._if()
            case "case":
                return self._case()
            case "for" | "select":
                return self._for()
            case "while" | "until":
                condition = self._block_until("do", "while")
                return [*condition, Loop(self._block_until("done", "do") + condition, line)]
            case "{":
                return self._block_until(r"\}", "{")
            case "[[":
                self.expect(rf".*?\s\]\]{_END}", "`[[` is never closed", line)
                return []
        return None

    def _let(self) -> Command:
        line = self.line
        self.take(r"\(\(")
        return Command(((Text("let"),), self.arithmetic()), line)

    def _if(self) -> Block:
        line = self.line
        conditions: list[Block] = []
        bodies: list[Block] = []
        while not conditions or self.take("elif"):
            conditions.append(self._block_until("then", "if"))
            bodies.append(self.block())
        bodies.append(self.block() if self.take("else") else [])
        self.expect("fi", "`if` is never closed", line)
        elifs = [Branch([condition, []], line) for condition in conditions[1:]]  # they may not be reached
        return [*conditions[0], *elifs, Branch(bodies, line)]

    def _case(self) -> Block:
        line, unclosed = self.line, "`case` is never closed"
        self._blanks()
        self.word()
        self._blank_lines()
        self.expect("in", unclosed, line)
        alternatives: list[Block] = []
        has_default = False
        while self._blank_lines() and not self.peek(f"esac{_END}"):
            has_default |= bool(self.peek(r"\(?[ \t]*\*[ \t]*\)"))
            self.word(")\n")
            self.expect(r"\)", unclosed, line)
            alternatives.append(self.block())
            self.take(r";;&?|;&")
        self.expect("esac", unclosed, line)
        return [Branch(alternatives if has_default else [*alternatives, []], line)]

    def _for(self) -> Block:
        line = self.line
        self._blanks()
        if self.peek(r"\(\("):
            advance = self._let()
        else:
            name = self.expect(NAME, "`for` needs a variable's name", line)[0]
            advance = Command((Assignment(name, ((Opaque("a loop", line),),)),), line)
            self._blanks()
            if self.peek(f"in{_END}"):
                self._command()
        self.take(r"[ \t]*;")
        self._blank_lines()
        self.expect("do", "`for` has no `do`", line)
        return [Loop([advance, *self._block_until("done", "do")], line)]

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
            self.skip_commands()
            return True
        match = self.take(r"[0-9]*+(<<<|<<-?|>>|[<>]&|>\||<>|[<>])|&>>?")
        if match:
            self._blanks()
            start = self.position
            self.word()
            if match[1] in ("<<", "<<-"):
                self._here_documents.append(re.sub(r"""['"\\]""", "", self.text[start : self.position]))
        return bool(match)
