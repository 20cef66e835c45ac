"""Write the site's sources to a folder: `python docs/site/pages.py build/docs/source`.

The Markdown pages keep their paths, so a relative link leads to the same place as on GitHub. Each
file or folder that a page links to becomes a page too, as does each example and each public name.
"""

import ast
import inspect
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from numpydoc.docscrape import NumpyDocString

import fastml

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
KERNELS = ROOT / "kernels" / "fastml_kernels"
EXAMPLES = sorted(file for file in (ROOT / "examples").glob("*.py") if file.stem != "demo")
LOCAL_LINK = re.compile(r"\]\((?!https?:)([^)#]+)")
METADATA_ROUTING = re.compile(r"get_metadata_routing|set_\w+_request")
UNLISTED = "---\norphan: true\nnosearch: true\n---\n"

Page = tuple[str, str]  # its path in the site's sources, and its text


def _modules(module: ModuleType = fastml) -> Iterator[ModuleType]:
    """Yield the public modules, each before its submodules."""
    yield module
    for name in module.__all__:
        if inspect.ismodule(thing := getattr(module, name)):
            yield from _modules(thing)


def _members(module: ModuleType) -> dict[str, Any]:
    """Return a module's classes, and then its functions, by name."""
    names = sorted(module.__all__, key=lambda name: (name.islower(), name.lower()))
    return {name: thing for name in names if callable(thing := getattr(module, name))}


def public_names() -> dict[str, Any]:
    """Return each public class and function, by the first full name that it has."""
    found: dict[str, Any] = {}
    for module in _modules():
        for name, thing in _members(module).items():
            if thing not in found.values():
                found[f"{module.__name__}.{name}"] = thing
    return found


def _title(text: str) -> str:
    return f"{text}\n{'=' * len(text)}\n\n"


def _directive(head: str, *options: str, body: list[str]) -> str:
    lines = [f".. {head}", *(f"   {option}" for option in options), ""]
    return "\n".join([*lines, *(f"   {line}" for line in body), "", ""])


def _class_members(cls: type) -> list[str]:
    """Return the public methods, and the properties that the section of attributes lacks."""
    entries = NumpyDocString(inspect.getdoc(cls))["Attributes"]
    attributes = {name for entry in entries for name in entry.name.split(", ")}
    return [
        name
        for name, member in inspect.getmembers(cls)
        if inspect.isroutine(member) or isinstance(member, property)
        if name[0] != "_" and name not in attributes and not METADATA_ROUTING.fullmatch(name)
    ]


def reference_pages() -> Iterator[Page]:
    """Yield a page for each module, and one for each class and function."""
    names = public_names()
    homes = {thing: name for name, thing in names.items()}
    for module in _modules():
        path = module.__name__
        listed = [f"~{homes[thing]}" for thing in _members(module).values()]
        text = _title(path) + _directive(f"automodule:: {path}", body=[])
        text += _directive("currentmodule:: None", body=[])
        text += _directive("autosummary::", ":signatures: none", body=listed)
        yield f"api/{path}.rst", text
    for path, thing in names.items():
        module_name, _, name = path.rpartition(".")
        text = ":orphan:\n\n" + _title(name) + _directive(f"currentmodule:: {module_name}", body=[])
        text += f"In :mod:`{module_name}`\n\n"
        if inspect.isclass(thing):
            members = f":members: {', '.join(_class_members(thing))}"
            text += _directive(f"autoclass:: {name}", members, body=[])
        else:
            text += _directive(f"autofunction:: {name}", body=[])
        yield f"api/{path}.rst", text
    modules = sorted(module.__name__ for module in _modules())
    text = (HERE / "api.rst").read_text("utf-8") + "\n"
    text += _directive("autosummary::", body=modules)
    yield "api/index.rst", text + _directive("toctree::", ":hidden:", body=modules)


def _code(file: Path, text: str) -> str:
    return f"````{'python' if file.suffix == '.py' else 'text'}\n{text.strip()}\n````\n"


def _run(example: Path, runs: Path) -> str:
    """Return what an example prints. Run it in `runs`, unless no code has changed since it ran."""
    printed = runs / f"{example.stem}.txt"
    code = [example, *ROOT.glob("fastml/**/*.py"), *ROOT.glob("kernels/**/*.py")]
    if not printed.exists() or printed.stat().st_mtime < max(f.stat().st_mtime for f in code):
        print(f"Running examples/{example.name}", flush=True)
        runs.mkdir(parents=True, exist_ok=True)
        printed.write_bytes(subprocess.check_output([sys.executable, "-Xutf8", example], cwd=runs))
    return printed.read_text("utf-8")


def example_pages(runs: Path) -> Iterator[Page]:
    """Yield a page for each example, with its picture, output and code, and their gallery."""
    gallery = (HERE / "examples.md").read_text("utf-8")
    for example in EXAMPLES:
        source = example.read_text("utf-8")
        module = ast.parse(source)
        about = ast.get_docstring(module) or ""
        code = "\n".join(source.splitlines()[module.body[0].end_lineno :])
        title = example.stem.replace("_", " ").capitalize()
        picture = f"![What {example.name} draws](../../{runs.name}/{example.stem}.png)"
        text = f"# {title}\n\n{about}\n\n{picture}\n\n"
        text += f"## Output\n\n```text\n{_run(example, runs)}```\n\n"
        text += f"## Code\n\nThis is `examples/{example.name}`.\n\n{_code(example, code)}"
        yield f"examples/{example.name}.md", text
        gallery += f"\n## [{title}]({example.name})\n\n{about.splitlines()[0]}\n\n{picture}\n"
    yield "examples/index.md", gallery


def source_pages(target: Path) -> Iterator[Page]:
    """Yield a page that shows a file, or a folder's list and the pages of all that it holds."""
    path = target.relative_to(ROOT).as_posix()
    if target.is_dir():
        parts = sorted(part for part in target.glob("[!_.]*") if part.suffix in ("", ".py"))
        body = "".join(f"- [{part.name}]({target.name}/{part.name})\n" for part in parts)
        for part in parts:
            yield from source_pages(part)
    else:
        body = _code(target, target.read_text("utf-8"))
    yield f"{path}.md", f"{UNLISTED}# {target.name}\n\n`{path}`\n\n{body}"


def manual_pages() -> Iterator[Page]:
    """Yield the Markdown pages, with the README as the front page, and the files they link to."""
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        text = page.read_text("utf-8")
        for link in LOCAL_LINK.findall(text):
            target = (page.parent / link).resolve()
            if target.suffix == ".svg":
                yield target.relative_to(ROOT).as_posix(), target.read_text("utf-8")
            elif target.suffix != ".md" and target not in EXAMPLES:
                yield from source_pages(target)
        if page.name == "README.md":
            yield "index.md", text + "\n" + (HERE / "sidebar.md").read_text("utf-8")
        else:
            text = re.sub(r"(\]\([./]*)README\.md", r"\1index.md", text)
            yield page.relative_to(ROOT).as_posix(), text


def write(folder: Path) -> None:
    """Write all pages. The examples run in a folder beside this one, which is kept."""
    pages = [*manual_pages(), *reference_pages(), *example_pages(folder.with_name("runs"))]
    for path, text in pages:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text, "utf-8")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
