"""The folders that a script adds to sys.path are found, however it spells them."""

import pytest

from trtstudio.core.author_code import import_roots, with_imports

SPELLINGS = [
    "sys.path.append('../lib')",
    "sys.path.insert(0, './lib')",
    r"sys.path.append('..\\lib')",
    "sys.path += ['../lib', 'absent']",
    "sys.path.append(os.path.abspath(os.path.join(os.path.dirname(__file__), os.pardir, 'lib')))",
    "sys.path.append(os.path.dirname(os.path.dirname(os.path.realpath(__file__))) + '/lib')",
    "here = os.path.split(__file__)[0]\nsys.path.append(f'{here}/../lib')",
    "ROOT = Path(__file__).resolve().parents[1]\nif str(ROOT) not in sys.path:\n    sys.path.append(str(ROOT / 'lib'))",
    "sys.path.append(str(Path.cwd().parent.joinpath('lib')))",
    "sys.path.append('/content/drive/MyDrive/project/lib')",
    r"sys.path.append(r'D:\thesis\lib')",
    "import _init_paths",
]
INIT_PATHS = """
def add_path(path):
    sys.path.insert(0, path)
add_path(osp.join(osp.dirname(__file__), "..", "lib"))
"""


@pytest.fixture
def script(tmp_path):
    for name in ("tools", "lib", "site-packages"):
        (tmp_path / name).mkdir()
    (tmp_path / "lib/layers.py").touch()
    (tmp_path / "tools/_init_paths.py").write_text(INIT_PATHS)
    return tmp_path / "tools/train.py"


@pytest.mark.parametrize("line", SPELLINGS)
def test_what_it_imports_from_there_goes_with_it(script, tmp_path, line):
    script.write_text(f"{line}\nfrom layers import Net")
    assert import_roots(script)[2:] == [tmp_path / "lib"] and tmp_path / "lib/layers.py" in with_imports(script)


@pytest.mark.parametrize(
    "line",
    [
        "print(os.path.join('..', 'lib'))",
        "sys.path.append(os.environ['lib'])",
        "sys.path.append('../site-packages')",
        "sys.path.append(); sys.path.append(1); sys.path.append('\\0'); sys.path.append('a' * 9); sys.path.pop(0)",
        "a = 'lib'\n" + "a = a + a\n" * 60 + "sys.path.append(a)",
    ],
)
def test_nothing_else_counts(script, line):
    script.write_text(line)
    assert import_roots(script) == [*script.parents[:2]]
