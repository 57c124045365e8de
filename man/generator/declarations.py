"""Reads the public declarations of a header, and their comments. It relies on the project's clang-format style.

A comment that begins with "Internal:" keeps its declarations out of the manual.
"""
import re
from dataclasses import dataclass, field
from typing import Iterator

TOKEN = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|^#(?:\\\n|[^\n])*|.""", re.S | re.M)
SCOPE = re.compile(r"(?:typedef )?(namespace|extern|class|struct|union|enum class|enum)\b ?"
                   r"(?:alignas\(\w+\) )?([\w:]*)")
# What is shown only if it has a comment: defaulted members, destructors, moves, deduction guides and macro calls.
ROUTINE = re.compile(r"= default$|^~|^(\w+)(& operator=)?\(\1&& other\)|^(\w+)\(.*\) -> \3<|^[A-Z_]+\(")


@dataclass
class Declaration:
    """A function without its body, a variable, a macro or a type. With no text, it is a comment on its own."""
    text: str
    comment: str
    follows_blank: bool
    body: str = ""
    type_name: str = ""
    members: list["Declaration"] = field(default_factory=list)
    has_trailing_comment: bool = False
    namespace: str = ""


def comment_text(token: str) -> str:
    return re.sub(r"^(/{2,3}<?|/\*| +\*(?!/)) ?|\s*\*/$", "", token, flags=re.M)


def without_template(text: str) -> str:
    """Drops the template head, whose default arguments and parentheses would mislead."""
    depth = 0
    for place, character in enumerate(text if text.startswith("template <") else ""):
        depth += (character == "<") - (character == ">")
        if character == ">" and depth == 0:
            return text[place + 1:].lstrip()
    return text


def tidy(text: str) -> str:
    text = re.sub(r"\[\[.*?\]\] ?|\bFERRY_EXPORT |\binline |__attribute__\(\(.*?\)\) ", "", " ".join(text.split()))
    text = re.sub(r" = (\[\] \{|requires).*", "", text)  # a lambda's value, or a long concept
    return re.sub(r"(\)(?: noexcept)?) : [\w:]+[{(<].*", r"\1", text.replace("( ", "("))  # a constructor's initialisers


def block(tokens: Iterator[str]) -> list[str]:
    """The tokens up to the brace that closes one that has just been read."""
    inside: list[str] = []
    depth = 1
    for token in tokens:
        depth += (token == "{") - (token == "}")
        if depth == 0:
            break
        inside.append(token)
    return inside


class Scope:
    """Splits the tokens of a file, a namespace, a class or an enumeration into declarations."""

    def __init__(self, tokens: list[str], is_public: bool = True, separator: str = ";"):
        self.declarations: list[Declaration] = []
        self.is_public = is_public
        self.is_internal = False
        self.text = ""
        self.comment: list[str] = []
        self.newlines = 2  # since the last declaration or comment
        self.follows_blank = True
        self.last: Declaration | None = None
        rest = iter(tokens)
        for token in rest:
            self.take(token, rest, separator)
        self.finish()

    def take(self, token: str, rest: Iterator[str], separator: str) -> None:
        is_outermost = self.text.count("(") == self.text.count(")")
        if token.startswith(("//", "/*")):
            self.take_comment(comment_text(token))
        elif token.startswith("#") and len(token) > 1:
            if re.match(r"#define FERRY_(?!EXPORT)\w+ ", token):
                self.text = token
                self.finish()
            elif self.newlines == 1:
                self.newlines = 0  # a directive's line is no blank line
        elif token.isspace() and not self.text:
            self.take_space(token)
        elif token == "{":
            self.take_block(block(rest), is_outermost)
        elif token == separator and is_outermost:
            self.finish()
        elif token == ":" and self.text in ("public", "protected", "private"):
            self.is_public, self.text = self.text == "public", ""
        else:
            self.text += token

    def take_space(self, token: str) -> None:
        self.newlines += token == "\n"
        if token == "\n" and self.newlines == 2:
            self.finish()  # a comment before a blank line stands alone
            self.follows_blank, self.newlines = True, 2

    def take_comment(self, text: str) -> None:
        if "NOLINT" in text or text.startswith("namespace") or (self.text and "\n" in self.text):
            return
        if self.newlines == 0 and not self.text and not self.comment:
            if self.last is not None:
                self.last.comment = (self.last.comment + "\n" + text).strip()
                self.last.has_trailing_comment = True
        else:
            self.comment.append(text)
            self.newlines = 0

    def take_block(self, inside: list[str], is_outermost: bool) -> None:
        head = without_template(tidy(self.text))
        scope = SCOPE.match(head)
        # clang-format puts a space before a body, and none before an initialiser.
        if not is_outermost or not self.text[-1].isspace() or re.search(r" =( |$)", head.split("(")[0]):
            self.text += "{" + "".join(each for each in inside if not each.startswith("//")) + "}"
        elif scope is None:
            self.finish(body="".join(inside))
        elif scope[1] in ("namespace", "extern"):
            self.text = ""
            for each in Scope(inside).declarations if "detail" not in scope[2] else []:
                each.namespace = "::".join(filter(None, (scope[2], each.namespace)))
                self.declarations.append(each)
        else:
            members = Scope(inside, scope[1] != "class", "," if scope[1].startswith("enum") else ";").declarations
            self.finish(type_name=scope[2] or "enum", members=members)

    def finish(self, body: str = "", type_name: str = "", members: list[Declaration] | None = None) -> None:
        made = Declaration(tidy(self.text), "\n".join(self.comment), self.follows_blank, body, type_name, members or [])
        if not made.text and not made.comment:
            return
        is_typedef_name = self.last is not None and made.text == self.last.type_name != ""
        head = without_template(made.text)
        is_hidden = re.match(r"static_assert|friend (class|struct)|(typedef )?(class|struct) \w+( \w+)?$", head)
        is_definition = body and re.search(r"\w>?::~?\w+\(", head.split("(")[0] + "(")  # of a member, outside its class
        is_routine = not made.comment and ROUTINE.search(head)
        # The mark covers what follows it, up to a blank line or the next comment.
        if made.comment or made.follows_blank:
            self.is_internal = made.comment.startswith("Internal:")
        self.last = None
        if self.is_public and not (is_typedef_name or is_definition or (is_hidden and not type_name) or
                                   is_routine or self.is_internal or made.text.endswith("= delete")):
            self.declarations.append(made)
            self.last = made
        self.text, self.comment, self.newlines, self.follows_blank = "", [], 0, False


def read(source: str) -> list[Declaration]:
    return Scope(TOKEN.findall(source)).declarations
