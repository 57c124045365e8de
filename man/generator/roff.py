"""Writes comments and declarations as man(7) source."""
import re
import textwrap

from declarations import Declaration, without_template

ITEM = re.compile(r"(\S.*?)  +(\S.*)")


def escape(line: str) -> str:
    return re.sub(r"^[.']", r"\\&\g<0>", re.sub(r"(?<![a-z])-|-(?![a-z])", r"\\-", line.replace("\\", r"\e")))


def sentences(text: str) -> list[str]:
    text = escape(" ".join(text.split()))
    text = re.sub(r"`([^`]+)`", r"\\fI\1\\fP", text)
    text = re.sub(r"\b(ferry\w*|fi_ferry)(\(\d?\))", r"\\fB\1\\fP\2", text)
    return [part for part in re.split(r"(?<=\.) ", text) if part]


def prose(text: str) -> list[str]:
    """Paragraphs, and lists whose tags stand two or more spaces before their texts."""
    entries: list[list[str]] = [["", ""]]
    for line in textwrap.dedent(text).split("\n"):
        if item := ITEM.fullmatch(line.strip()):
            entries.append([item[1], item[2]])
        elif not line.strip() or (entries[-1][0] and not line.startswith(" ")):
            entries.append(["", line])
        else:
            entries[-1][1] += " " + line
    lines: list[str] = []
    for tag, words in entries:
        if tag:
            lines += [".TP", ".B " + escape(tag), *sentences(words)]
        elif words.strip():
            lines += [".PP", *sentences(words)]
    return lines


def words_of(text: str) -> list[str]:
    """Splits at the spaces that lie outside angle brackets."""
    words: list[str] = []
    for word in text.split(" "):
        if words and len(re.findall(r"(?<=\w)<", words[-1])) > words[-1].count(">"):
            words[-1] += " " + word
        else:
            words.append(word)
    return words


def parts_of(text: str) -> list[str]:
    """Splits after the commas that lie outside angle brackets."""
    parts: list[str] = []
    for word in words_of(text):
        if parts and not parts[-1].endswith(","):
            parts[-1] += " " + word
        else:
            parts.append(word)
    return parts


def split_requires(text: str) -> tuple[str, str]:
    """A leading requires clause, and the rest."""
    words = words_of(text)
    for count in range(1, len(words)) if text.startswith("requires") else ():
        clause = " ".join(words[:count])
        is_open = words[count - 1] in ("requires", "&&", "||") or words[count] in ("&&", "||")
        if not is_open and clause.count("(") == clause.count(")"):
            return clause, " ".join(words[count:])
    return "", text


def code(texts: list[str]) -> list[str]:
    """A template's head and its requires clause have their own lines. Otherwise a line breaks after a parameter."""
    lines: list[str] = []
    for text in texts:
        rest = without_template(text)
        lines += [text.removesuffix(rest).strip()] if rest != text else []
        clause, rest = split_requires(rest)
        lines += ["    " + clause] if clause else []
        first, *parts = parts_of(rest)
        lines.append(first)
        for part in parts:
            if len(lines[-1]) + len(part) < 70:
                lines[-1] += " " + part
            else:
                lines.append("        " + part)
    return [".PP", ".nf", *map(escape, lines), ".fi"]


def indented(lines: list[str]) -> list[str]:
    return [".RS 4", *(lines[1:] if lines[0] == ".PP" else lines), ".RE"] if lines else []


def function_name(declaration: Declaration) -> str:
    """It is empty for anything but a function."""
    name = re.search(r"(?<!\w)(?!requires\(|sizeof\()(~?\w+|operator\S+?)\(", without_template(declaration.text))
    return name[1] if name else ""


def is_overload(declaration: Declaration, of: Declaration) -> bool:
    """A function and its try_ form count as overloads of each other, and so do variables with no comment."""
    own, other = (function_name(each).removeprefix("try_") for each in (declaration, of))
    return own == other and (other != "" or not of.comment)


def groups(declarations: list[Declaration], only_overloads: bool = False) -> list[list[Declaration]]:
    """A comment covers what follows it, up to a blank line or the next comment. A trailing one covers its own line."""
    found: list[list[Declaration]] = []
    for each in declarations:
        first = found[-1][0] if found else None
        if (first is None or first.type_name or first.has_trailing_comment or each.comment or each.follows_blank or
                each.type_name or (only_overloads and not is_overload(each, first))):
            found.append([])
        found[-1].append(each)
    return found


def heading(title: str, lines: list[str], macro: str = ".SH") -> list[str]:
    return [f"{macro} {title}", *(lines[1:] if lines[0] == ".PP" else lines)] if lines else []
