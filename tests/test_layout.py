"""The development page is true of the tree, and tests and benchmarks keep apart."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "fedp2p"


def test_the_development_page_names_every_folder_and_only_files_that_exist():
    page = (ROOT / "docs" / "development.md").read_text()
    folders = {path.parent.name for path in PACKAGE.rglob("__init__.py")}
    assert set(re.findall(r"(?m)^ *(\w+)/", page)) == folders
    files = set(re.findall(r"`([\w/]+\.py)`", page))
    assert (
        files
        and [name for name in files if not any((top / name).exists() for top in (PACKAGE, ROOT / "tests"))]
        == []
    )


def test_every_link_between_pages_leads_to_a_file():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\(([^):#]+)[)#]", page.read_text())]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(
    ("importer", "imported"), [("tests", "benchmarks"), ("benchmarks", r"tests(?!\.harness)")]
)
def test_tests_and_benchmarks_share_only_the_harness(importer, imported):
    sources = [path.read_text() for path in (ROOT / importer).glob("**/*.py") if ".venvs" not in path.parts]
    assert sources and not any(re.search(rf"(?m)^\s*(from|import) {imported}\b", text) for text in sources)


def test_no_type_name_has_two_meanings():
    names = Counter()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                names[node.name] += 1
            elif isinstance(node, ast.Assign) and "TypeVar" not in ast.unparse(node.value):
                names.update(re.findall(r"\A[A-Z][a-z]\w+\Z", ast.unparse(node.targets[0])))
    assert names and [name for name, count in names.items() if count > 1 and name[0] != "_"] == []
