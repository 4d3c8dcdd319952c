"""The code in the manual."""

import re

from support import ROOT

_BLOCK = re.compile(r"```python\n(.*?)```", re.S)


def python_blocks(page):
    """`page` is a path from docs/."""
    return _BLOCK.findall((ROOT / "docs" / page).read_text())


def code_by_heading(page):
    sections = re.split(r"^#+ ", (ROOT / "docs" / page).read_text(), flags=re.M)[1:]
    code = {section.partition("\n")[0]: "".join(_BLOCK.findall(section)) for section in sections}
    return {heading: text for heading, text in code.items() if text}
