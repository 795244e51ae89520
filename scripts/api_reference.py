#!/usr/bin/env python3
"""Writes docs/api/ from the public headers. With --check, it fails if a page is out of date.

It reads the headers by their indentation, which clang-format keeps regular.
"""

import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "docs/api"
OPTIONAL_HEADERS = ["interop.h", "interop/eigen.h", "interop/dlpack.h", "sim.h"]

# What spool.h reaches, but only the library and authors of kernels use.
INTERNAL_HEADERS = {"array.h", "storage.h", "autograd/edge.h", "optim/weak_target.h"}
INTERNAL_NAMES = set(
    """Context context intern OpScope ModuleScope TensorArg TensorOrScalar Team Communicator
    SlotResolver state structure_version near_names checked_numel contiguous_strides
    broadcast_strides device_type_count connect team prepare_step queue_step_on""".split()
)
INTERNAL_NAMESPACES = {"detail", "autograd"}
BASES_FOR_USERS = {"Layer"}  # Their protected members are listed too.

# Each page's title, and the headers on it. The last takes all that are left.
PAGES = {
    "tensors": ("Tensors and errors", r"(tensor|shape|dtype|device|scalar|error)\.h"),
    "ops": ("Ops and losses", r"ops/"),
    "autograd": ("Gradients, debugging and profiling", r"autograd/|context\.h|profiler\.h"),
    "nn": ("Modules", r"nn/"),
    "optim": ("Optimizers and schedules", r"optim/"),
    "io": ("Files and data", r"io/"),
    "parallel": ("Several devices", r"parallel/"),
    "interop": ("Shared memory", r"interop"),
    "runtime": ("Devices, precision and random numbers", r""),
}

PREFACE = """\
# API reference

`scripts/api_reference.py` writes these pages from the headers, and CI checks that they are current.
`<spool/spool.h>` includes every header that is not marked optional. Names are in the namespace
`spool`, or in the one beside their header.

The pages show public members only. They leave out `const&` on parameters, `std::` on integer types,
and the last parameter by which a function learns your file and line. `TensorOrScalar` takes a
tensor or a number. An options struct goes in braces, with its fields in the order shown:
`{.stride = 2, .padding = 1}`.

| Page | Headers under `spool/` |
|---|---|
"""

Lines = list[str]


def find_header(name: str) -> Path:
    patterns = ["include", "*/include", "kernels/*/include"]
    return next(path for folder in patterns for path in ROOT.glob(f"{folder}/spool/{name}"))


def reach(name: str, found: dict[str, str]) -> None:
    """Adds the text of a header, and of all that it includes."""
    if name in found:
        return
    found[name] = find_header(name).read_text()
    for included in re.findall(r'^#include "spool/(.+)"', found[name], re.MULTILINE):
        reach(included, found)


def code_of(line: str) -> str:
    return line.split("//")[0].rstrip()


def statements(lines: Lines) -> Iterator[tuple[Lines, Lines]]:
    """Each declaration with the comment above it. A blank line or a lone comment has none."""
    comment: Lines = []
    code: Lines = []
    for line in lines:
        if (
            re.match(r" +requires\b(?!.*;$)", line)
            and code
            and code[-1].lstrip().startswith("template")
        ):
            continue
        if not code and (not line.strip() or line.lstrip().startswith("//")):
            comment.append(line)
            if not line.strip():
                yield comment, []
                comment = []
            continue
        code.append(line)
        text = "".join(map(code_of, code))
        closed = text.count("{") == text.count("}") and text.count("(") == text.count(")")
        if closed and re.search(r"[;}]$|^ *(public|protected|private):$", text):
            yield comment, code
            comment, code = [], []


def name_of(declaration: str) -> str:
    declaration = re.sub(r"\[\[\w+\]\]|^template <[^(]*?> (?=\w)", "", declaration)
    if kind := re.match(r" *(?:class|struct|namespace|using) +(\w+)", declaration):
        return kind[1]
    name = re.search(r"(\w+) ?[(=;]", declaration)
    return name[1] if name else ""


def signature(text: str) -> str:
    """A declaration on one line, without its body or what only the compiler needs."""
    text = re.sub(r"\[\[\w+\]\] |\b(inline|(?<!static )constexpr|explicit|friend) ", "", text)
    depth = 0
    for at, letter in enumerate(text):
        depth += (letter == "(") - (letter == ")")
        if depth == 0 and re.match(r"\)( const| noexcept)* [{:]", text[at:]):
            text = text[:at] + (") const;" if text.startswith(") const", at) else ");")
            break
    for pattern, short in [
        (r"(, )?(Where|std::source_location) \w+( = [\w:]+::current\(\))?(?=\))", ""),
        (r", std::enable_if_t<.*?, int> = 0>", ">"),
        (r"(?<=[( ])const ([\w:]+(?:<[^()&]*?>)?)& (?=\w+( =|[,)]))", r"\1 "),
        (r"\bTensorArg\b(?= \w)", "Tensor"),
        (r"std::(u?int\d+_t|size_t)", r"\1"),
    ]:
        text = re.sub(pattern, short, text)
    return text


def wrap(text: str, indent: str) -> Lines:
    """Breaks only after a comma."""
    glued = re.sub(r"(?<!,) ", "\0", text)
    lines = textwrap.wrap(
        glued,
        100,
        initial_indent=indent,
        subsequent_indent=indent + "    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]


def is_noise(text: str, scope: str) -> bool:
    """Forward declarations, definitions outside their class, overrides, and special members."""
    copies = rf"({scope}|operator=)\((const {scope}&( other)?|{scope}&&)\)(?! &&)"
    return bool(
        re.search(rf"= delete;|\boverride\b|~\w+\(|^friend class|{copies}", text)
        or re.search(rf"\bTensor::\w+\(|{scope}\(detail::|using detail::", text.split("{")[0])
        or re.fullmatch(r"(template <[^>]*> )?(class|struct) \w+;", text)
    )


def listing(lines: Lines, scope: str = "spool", indent: str = "") -> Lines:
    """What users can call among the members of a namespace or class."""
    result: Lines = []
    visible = True
    for comment, code in statements(lines):
        text = " ".join(code_of(line).strip() for line in code).replace("( ", "(").strip()
        if text in ("public:", "protected:", "private:"):
            visible = text == "public:" or (text == "protected:" and scope in BASES_FOR_USERS)
            result += [" protected:"] if visible and text == "protected:" else []
            continue
        if not visible:
            continue
        comment = [line.replace("///", "//", 1) for line in comment if "NOLINT" not in line]
        name = name_of(text)
        opening = next((at for at, line in enumerate(code) if code_of(line).endswith("{")), 0)
        head = " ".join(line.strip() for line in code[: opening + 1])
        if not code:
            result += comment
        elif text.startswith("namespace"):
            last = re.split(r"::| ", head.removesuffix(" {"))[-1]
            result += [] if last in INTERNAL_NAMESPACES else listing(code[1:-1])
        elif name in INTERNAL_NAMES:
            continue
        elif re.search(r"(^|> )(class|struct) [^;()]*\{$", head):
            members = listing(code[opening + 1 : -1], name, indent + "  ")
            head = re.sub(r"\[\[\w+\]\] |, public detail::WeakTarget", "", head)
            result += [*comment, indent + head, *members, indent + "};"]
        elif text.startswith("enum") and "//" in "".join(code):
            result += comment + [line.replace("///<", "//") for line in code]
        elif not is_noise(text, scope):
            remark = " ".join(line.split("///<")[1].strip() for line in code if "///<" in line)
            wrapped = wrap(signature(text), indent)
            result += [*comment, *wrapped[:-1], wrapped[-1] + (f"  // {remark}" if remark else "")]
    return re.sub(r"\n{3,}", "\n\n", "\n".join(result)).strip("\n").splitlines()


def section(name: str, text: str, optional: bool) -> str:
    text = re.sub(r"^#(.*\\\n)*.*\n", "", text, flags=re.MULTILINE)
    text = re.sub(r"SPOOL_DEFINE_ERROR\((\w+)\)", r"class \1 : public Error {}", text)
    code = "\n".join(listing(text.splitlines()))
    if not any(map(code_of, code.splitlines())):
        return ""
    spaces = set(re.findall(r"^namespace (?:spool::)?([\w:]+)", text, re.MULTILINE))
    spaces -= INTERNAL_NAMESPACES | {"spool"}
    notes = [f"`{space}::`" for space in sorted(spaces)] + ["optional"] * optional
    return f"\n## {', '.join([f'`spool/{name}`', *notes])}\n\n```cpp\n{code}\n```\n"


def pages() -> dict[str, str]:
    headers: dict[str, str] = {}
    reach("spool.h", headers)
    included = set(headers)
    for name in OPTIONAL_HEADERS:
        reach(name, headers)
    sections: dict[str, dict[str, str]] = {page: {} for page in PAGES}
    for name, text in headers.items():
        page = next(page for page, (_, pattern) in PAGES.items() if re.match(pattern, name))
        if name not in INTERNAL_HEADERS and (text := section(name, text, name not in included)):
            sections[page][name] = text
    result = {"README.md": PREFACE}
    for page, (title, _) in PAGES.items():
        places = dict.fromkeys(re.sub("/.*", "/", name) for name in sections[page])
        result["README.md"] += f"| [{title}]({page}.md) | `{'`, `'.join(places)}` |\n"
        top = f"# {title}\n\nPart of the [API reference](README.md), written from the headers.\n"
        result[f"{page}.md"] = top + "".join(sections[page].values())
    return result


def main() -> None:
    for name, text in pages().items():
        path = FOLDER / name
        if sys.argv[1:] != ["--check"]:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            sys.exit(f"docs/api/{name} is out of date. Run scripts/api_reference.py.")


if __name__ == "__main__":
    main()
