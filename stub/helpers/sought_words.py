import re

_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)")
_FILE = re.compile(r"""(?:-source )?(?:[^:'"]*/)?([^:'"/ ]+\.\w+)(?::\w+| -line \d+)""")
# The mangled names of operators and of the standard library's classes do not spell out their words.
_FUNCTION = re.compile(r"(?:void )?(?!std::)(?:\w*::)*~?((?!operator)[A-Za-z_]\w*)")
_VARIABLE = re.compile(r"(?<![\w.$])(?<!->)[A-Za-z_]\w*")


def place_word(place: str) -> str | None:
    """A word that a library must hold for a breakpoint at this place to be in it. Few places have none."""
    if file := _FILE.fullmatch(place):
        return file[1]
    while _BRACKETS.search(place):
        place = _BRACKETS.sub(" ", place)
    function = _FUNCTION.fullmatch(place.strip().replace(" ::", "::"))
    return function[1] if function else None


def condition_words(condition: str) -> list[str] | None:
    """The names that a condition may take from a library, unless it can need libraries in other ways too."""
    return None if re.search(r"""\$\w+\s*\(|::|['"]""", condition) else _VARIABLE.findall(condition)
