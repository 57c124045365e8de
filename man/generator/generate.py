#!/usr/bin/env python3
"""Makes the pages in man/reference from the installed headers. With --check, it fails if they are out of date."""
import argparse
import re
import sys
from pathlib import Path

import roff
from declarations import Declaration, read

MANUAL = Path(__file__).resolve().parent.parent
HEADERS = MANUAL.parent / "framework/include/ferry"
FIELDS = ("Arguments", "Returns", "Errors", "Ownership", "Threads", "Waits", "See")
CXX_RULES = ("ferry_cxx(3) has the rules for errors, buffers, handlers and threads. The page of the C call beneath a "
             "function has its arguments and its errors. To throw a status means to throw a ferry::Error that has it. "
             "A handler may call any function that does not wait. native() gives the C form of an object.")
CONTAINER_RULES = ("ferry_rma(7) explains these. The containers follow the standard library's rules for threads, and a "
                   "handler may use them. Whatever allocates throws rma::OutOfMemory if the registered heap has no "
                   "room. Other failures are thrown as ferry::Error.")
CALL_RULES = ("ferry_rma(7) explains these. Include <ferry/serialization.hpp>, which needs cereal. A failure is thrown "
              "as ferry::Error. A handler may call any function that does not wait.")
KIT_RULES = ("These are in namespace ferry::kit. A failure is thrown as ferry::Error, unless the function returns a "
             "ferry_status. Unless its description says otherwise, an object is for one thread at a time, any thread "
             "may call a free function, and a call does not keep its arguments. See ferry_component(7).")

# The page, what it is about, what it opens with, and its headers.
HEADER_PAGES = (
    ("ferry_types", "the limits and types of the C API", "", "types.h"),
    ("ferry_cxx_context", "contexts, errors and plain values", CXX_RULES,
     "cpp/context.hpp cpp/values.hpp error.hpp flags.hpp"),
    ("ferry_cxx_worker", "workers, completions and groups", CXX_RULES,
     "cpp/worker.hpp cpp/call.hpp cpp/completion.hpp cpp/group.hpp"),
    ("ferry_cxx_messages", "active and tagged messages", CXX_RULES,
     "cpp/message.hpp cpp/active_message.hpp cpp/tagged.hpp"),
    ("ferry_cxx_memory", "buffers, regions and one-sided operands", CXX_RULES,
     "cpp/memory.hpp cpp/one_sided.hpp cpp/shape.hpp"),
    ("ferry_cxx_containers", "containers in registered memory", CONTAINER_RULES, "rma/*.hpp"),
    ("ferry_cxx_calls", "archives, remote calls and futures", CALL_RULES, "serialization/*.hpp"),
    ("ferry_btl_abi", "the C interface of a transport plugin", "", "btl.h plugin.h"),
    ("ferry_accelerator_abi", "the C interface of a device-memory plugin", "", "accelerator.h"),
    ("ferry_kit", "the component kit", KIT_RULES,
     "kit/btl.hpp kit/plugin.hpp kit/access.hpp kit/accelerator.hpp kit/blocks.hpp kit/hazard.hpp kit/memcheck.hpp"),
    ("ferry_kit_network", "the kit's parts for networks", KIT_RULES,
     "kit/liveness.hpp kit/service_thread.hpp kit/devices.hpp kit/ip.hpp kit/foreign.hpp"),
    ("ferry_kit_system", "the kit's parts for files, threads and shared memory", KIT_RULES,
     "kit/posix.hpp kit/descriptors.hpp kit/thread.hpp kit/spin.hpp kit/shared_file.hpp kit/neighbour.hpp kit/ring.hpp "
     "kit/string_copy.hpp"),
)


def page(name: str, aliases: list[str], subject: str, body: list[str]) -> str:
    names = ", ".join(dict.fromkeys([name, *aliases]))
    return "\n".join([r'.\" Made by man/generator/generate.py from the headers. Edit those.',
                      f".TH {name.upper()} 3 2027-01-01 ferry", ".nh", ".nr HY 0", ".ad l", ".SH NAME",
                      f"{names} \\- {subject}", *body, ""])


def names_in(declarations: list[Declaration]) -> list[str]:
    """The types and C++ functions that man should find, unless an overview page has the name."""
    names = ("::".join(filter(None, (each.namespace, name))) for each in declarations
             if (name := each.type_name or (roff.function_name(each) if each.namespace and each.body else "")))
    return [name for name in names if re.fullmatch(r"ferry[_:][\w:]+", name) and not any(MANUAL.glob(name + ".?"))]


def see_also(pages: str) -> list[str]:
    unique = dict.fromkeys(re.findall(r"(\w+)(\(\d\))", pages))
    ordered = sorted(unique, key=lambda each: (each[1], each[0]))
    return [".SH SEE ALSO", ",\n".join(f".BR {name} {section}" for name, section in ordered)]


def describe(declarations: list[Declaration], calls: dict[str, list[str]], is_outermost: bool = True) -> list[str]:
    """`calls` has the C functions that each function's body calls. A comment's own "See" replaces the links to them."""
    lines: list[str] = []
    for group in roff.groups(declarations, only_overloads=True):
        first = group[0]
        if title := re.fullmatch(r"---- (.*) ----", first.comment):
            lines += [".PP", ".B " + roff.escape(title[1])]
        elif not first.text:
            lines += roff.prose(first.comment)
        else:
            beneath = sorted({name + "(3)" for each in group for name in calls.get(each.body, [])})
            has_link = re.search(r"\bSee\s+ferry_", first.comment)
            text = first.comment + (f"\nSee {', '.join(beneath)}." if beneath and not has_link else "")
            details = roff.prose(text) + describe(first.members, calls, False)
            shown = roff.code([each.text for each in group]) + roff.indented(details)
            is_class = is_outermost and first.type_name not in ("", "enum")
            name = re.sub(r"^(ferry(::kit)?)?::", "", f"{first.namespace}::{first.type_name}")
            lines += roff.heading(name, shown, ".SS") if is_class else shown
    return lines


# ---- The C API ----

def fields_of(comment: str) -> dict[str, str]:
    parts = re.split(rf"^({'|'.join(FIELDS)})(?: (?=ferry)|$)", comment, flags=re.M)
    return {"": parts[0], **dict(zip(parts[1::2], parts[2::2]))}


def name_of(function: Declaration) -> str:
    return function.text.split("(")[0].split()[-1]


def parameters_of(function: Declaration) -> list[str]:
    inside = re.sub(r"\(\*(\w+)\)\([^)]*\)", r"\1", function.text.split("(", 1)[1][:-1])
    return [re.findall(r"\w+", each)[-1] for each in inside.split(",") if each != "void"]


def arguments(functions: list[Declaration], own: str, common: str) -> list[str]:
    """Each parameter, as the page describes it or else as the head of ferry.h does."""
    described: dict[str, str] = {}
    for entry in re.findall(r"^  \S.*(?:\n   .*)*", common + "\n" + own, flags=re.M):
        described |= {name: entry for name in entry.strip().split("  ")[0].split(", ")}
    names = [name for function in functions for name in parameters_of(function)]
    if missing := set(names) - described.keys():
        sys.exit(f"ferry.h: the page of {name_of(functions[0])} does not describe {', '.join(sorted(missing))}")
    return roff.prose("\n".join(dict.fromkeys(described[name] for name in names)))


def listed(names: list[str]) -> str:
    calls = [name + "()" for name in names]
    return ", ".join(calls[:-1]) + (" and " if len(calls) > 1 else "") + calls[-1]


def calling_rules(functions: list[Declaration], fields: dict[str, str]) -> str:
    on_worker = [name_of(each) for each in functions if re.match(r"[^(]*\((const )?ferry_worker\* ", each.text)]
    others = [name_of(each) for each in functions if name_of(each) not in on_worker]
    waits = re.findall(r"\w+", fields.get("Waits", ""))
    text = "A worker is for one thread at a time, unless it is FERRY_WORKER_LOCKED. " if on_worker else ""
    text += f"Any thread may call {listed(others)}. " if others else ""
    text += fields.get("Threads", "") + "\n\n"
    if waits:
        text += f"A handler or callback must not call {listed(waits)}{' on its own worker' if on_worker else ''}. "
        text += "That gives FERRY_ERR_MISUSE. "
    if len(waits) < len(functions):
        text += "It may make the other calls." if waits else "A handler or callback may make any call on this page."
    return text


def c_page(title: str, declarations: list[Declaration], common: str) -> tuple[str, str, str]:
    heading, _, comment = title.partition("\n")
    name, subject = heading.strip("= ").split(": ")
    fields = fields_of(comment)
    functions = [each for each in declarations if re.match(r"(?!typedef|#)[^(]*\bferry_\w+\(", each.text)]
    description = roff.prose(fields[""])
    for group in roff.groups(functions):
        if not group[0].comment:
            sys.exit(f"ferry.h: {name_of(group[0])} has no comment")
        tag = ", ".join(rf"\fB{name_of(each)}\fP()" for each in group)
        description += [".TP", tag, *roff.sentences(group[0].comment)]
    errors = roff.prose(fields.get("Errors", "") + "\n\nferry(3) has the errors that any call may give.")
    body = [*roff.heading("SYNOPSIS", roff.code(["#include <ferry/ferry.h>"]) +
                          [line for each in functions for line in roff.code([each.text + ";"])]),
            *roff.heading("DESCRIPTION", description),
            *roff.heading("ARGUMENTS", arguments(functions, fields.get("Arguments", ""), common)),
            *roff.heading("TYPES", describe([each for each in declarations if each not in functions], {}, False)),
            *roff.heading("RETURN VALUE", roff.prose(fields["Returns"])),
            *roff.heading("ERRORS", errors),
            *roff.heading("OWNERSHIP", roff.prose(fields["Ownership"])),
            *roff.heading("THREADS AND HANDLERS", roff.prose(calling_rules(functions, fields))),
            *see_also("ferry(3) ferry_types(3) " + fields["See"])]
    return name, subject, page(name, [name_of(each) for each in functions] + names_in(declarations), subject, body)


def c_pages() -> list[tuple[str, str, str]]:
    head, *declarations = read((HEADERS / "ferry.h").read_text())
    starts = [place for place, each in enumerate(declarations) if each.comment.startswith("====")]
    return [c_page(declarations[start].comment, declarations[start + 1:end], fields_of(head.comment)["Arguments"])
            for start, end in zip(starts, starts[1:] + [len(declarations)])]


# ---- The other headers ----

def calls_in(declarations: list[Declaration], source: str, exported: set[str]) -> dict[str, list[str]]:
    """For each body, the exported functions that it calls itself, or through a private function of its header."""
    exported = exported - {"ferry_last_error"}
    helpers = dict(re.findall(r" ((?:post|start|try)_\w+|probe_once)\([^;{]*\) (?:const )?\{(.*?)\n    \}", source,
                              flags=re.S))
    calls: dict[str, list[str]] = {}
    for each in declarations:
        through = " ".join(helpers.get(name, "") for name in re.findall(r"(\w+)(?:<\w+>)?\(", each.body))
        calls |= {each.body: [name for name in re.findall(r"\bferry_\w+", each.body + through) if name in exported]}
        calls |= calls_in(each.members, source, exported)
    return calls


def header_page(name: str, subject: str, rules: str, patterns: str, exported: set[str]) -> tuple[str, str, str]:
    body = roff.heading("DESCRIPTION", roff.prose(rules))
    aliases: list[str] = []
    for path in (path for pattern in patterns.split() for path in sorted(HEADERS.glob(pattern))):
        source = path.read_text()
        declarations = read(source)
        if any(each.text for each in declarations):
            body += roff.heading(f"<ferry/{path.relative_to(HEADERS)}>",
                                 describe(declarations, calls_in(declarations, source, exported)))
        aliases += names_in(declarations) if "_abi" not in name else []
    overview = "ferry_cxx(3)" if "cxx" in name else "ferry(3)" if name == "ferry_types" else "ferry_component(7)"
    return name, subject, page(name, aliases, subject, body + see_also(overview))


def all_files() -> dict[str, str]:
    exported = set(re.findall(r"FERRY_EXPORT [^(]*?(\w+)\(", (HEADERS / "ferry.h").read_text()))
    pages = c_pages() + [header_page(*each, exported) for each in HEADER_PAGES]
    index: list[str] = []
    for name, subject, text in pages:
        functions = [each for each in re.findall(r"\w+", text.split("\n")[6]) if each in exported]
        index += [".TP", f".BR {name} (3)", subject + (": " + ", ".join(functions) if len(functions) > 1 else "")]
    pages.append(("ferry_index", "", page("ferry_index", [], "the reference pages", [".SH DESCRIPTION", *index])))
    files = {name + ".3": text for name, _, text in pages}
    rules = " \\\n\t".join(["reference_pages =", *("%D%/" + name for name in sorted(files))])
    return files | {"Makefile.am": f"# Made by man/generator/generate.py.\n{rules}\n"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if a page would change")
    checks = parser.parse_args().check
    wanted = all_files()
    folder = MANUAL / "reference"
    present = {path.name: path.read_text() for path in folder.iterdir()}
    stale = sorted(name for name in wanted.keys() | present.keys() if wanted.get(name) != present.get(name))
    if checks and stale:
        sys.exit(f"these pages differ from the headers; run man/generator/generate.py: {' '.join(stale)}")
    for name in stale:
        if name in wanted:
            (folder / name).write_text(wanted[name])
        else:
            (folder / name).unlink()


if __name__ == "__main__":
    main()
