from trtstudio.core.author_code import with_imports


def test_the_files_that_it_imports_from_its_folder_are_found(tmp_path):
    files = {
        "model.py": "import os, config\nfrom nets.blocks import Block\ndef late():\n    from nets import head\n",
        "config.py": "import model\n",
        "nets/__init__.py": "",
        "nets/blocks.py": "from .parts import *\n",
        "nets/parts.py": "print 'Python 2'",
        "nets/head.py": "",
    }
    (tmp_path / "nets").mkdir()
    for name, text in (files | {"private.py": ""}).items():
        (tmp_path / name).write_text(text)
    assert sorted(with_imports(tmp_path / "model.py")) == sorted(tmp_path / name for name in files)
