"""The instructions that a function of plain steps is made of, in each Python. A file does not say which wrote it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from trtstudio.readers.keras.lambdas.marshalled import NotSimple

# An entry is number=NAME, and may end in =ARGUMENT where the number implies one, or in >BITS that are flags.
_CLASSIC = """1=POP 2=SWAP=2 3=ROTATE 4=COPY=1 9=SKIP 10=SKIP 11=NEGATE 15=INVERT 19=BINARY=8 20=BINARY=5 22=BINARY=6
23=BINARY=0 24=BINARY=10 25=BINARY=26 26=BINARY=2 27=BINARY=11 28=BINARY=2 29=BINARY=11 55=BINARY=0 56=BINARY=10
57=BINARY=5 59=BINARY=6 64=BINARY=1 66=BINARY=7 67=BINARY=8 83=RETURN 92=UNPACK 100=CONSTANT 102=TUPLE 103=LIST
106=ATTRIBUTE 107=COMPARE 108=IMPORT 109=IMPORT_FROM 116=GLOBAL 124=LOCAL 125=STORE 133=SLICE 136=CELL"""
_PYTHON_2 = "21=OLD_DIVIDE 58=OLD_DIVIDE 30=OLD_SLICE=0 31=OLD_SLICE=1 32=OLD_SLICE=2 33=OLD_SLICE=3 131=CALL_PAIRS"
_WORDCODE = """16=BINARY=4 82=TO_TUPLE 131=CALL 141=CALL_KEYWORDS 144=EXTENDED 145=APPEND 160=ATTRIBUTE 161=CALL
162=EXTEND"""
_SHARED = """1=POP 2=SKIP 9=SKIP 11=NEGATE 15=INVERT 25=BINARY=26 83=RETURN 92=UNPACK 99=SWAP 100=CONSTANT 102=TUPLE
103=LIST 108=IMPORT 109=IMPORT_FROM 116=GLOBAL>1 120=COPY 122=BINARY 124=LOCAL 125=STORE 133=SLICE 137=CELL 144=EXTENDED
145=APPEND 149=SKIP 151=SKIP 162=EXTEND 171=CALL 172=KEYWORDS"""
_3_11 = "10=SKIP 82=TO_TUPLE 106=ATTRIBUTE 107=COMPARE 160=ATTRIBUTE 166=SKIP"
_3_12 = "26=CUT 106=ATTRIBUTE>1 107=COMPARE>4 121=RETURN_CONSTANT 173=INTRINSIC"
_3_13 = """4=CUT 5=BINARY=26 30=SKIP 32=POP 34=SKIP 36=RETURN 41=INVERT 42=NEGATE 45=BINARY 47=LIST 50=SLICE 52=TUPLE
53=CALL 55=INTRINSIC 57=CALL_KEYWORDS 58=COMPARE>5 61=COPY 62=SKIP 71=EXTENDED 74=IMPORT_FROM 75=IMPORT 80=APPEND
81=EXTEND 82=ATTRIBUTE>1 83=CONSTANT 84=CELL 85=LOCAL 88=LOCAL_LOCAL 91=GLOBAL>1 103=RETURN_CONSTANT 110=STORE
111=STORE_LOCAL 112=STORE_STORE 115=SWAP 117=UNPACK 149=SKIP"""
_3_14 = """1=CUT 27=SKIP 31=POP 33=SKIP 35=RETURN 40=INVERT 41=NEGATE 44=BINARY 46=LIST 49=SLICE 51=TUPLE 52=CALL
53=INTRINSIC 55=CALL_KEYWORDS 56=COMPARE>5 59=COPY 60=SKIP 69=EXTENDED 72=IMPORT_FROM 73=IMPORT 78=APPEND 79=EXTEND
80=ATTRIBUTE>1 82=CONSTANT 83=CELL 84=LOCAL 86=LOCAL 87=LOCAL_LOCAL 89=LOCAL_LOCAL 92=GLOBAL>1 94=NUMBER 112=STORE
113=STORE_LOCAL 114=STORE_STORE 117=SWAP 119=UNPACK 128=SKIP"""
_TAKES_ARGUMENT = 90  # before Python 3.6, only the instructions from this number up have one


@dataclass(frozen=True)
class Python:
    versions: str
    header: int
    table: str
    wordcode: bool = True
    caches: dict[str, int] | None = None  # the empty words after an instruction, where they tell two versions apart

    def decode(self, code: bytes) -> Iterator[tuple[str, int]]:
        entries = dict(entry.split("=", 1) for entry in self.table.split())
        place = extension = 0
        while place < len(code):
            width = 2 if self.wordcode else 3 if code[place] >= _TAKES_ARGUMENT else 1
            entry, _, bits = entries[str(code[place])].partition(">")
            name, _, implied = entry.partition("=")
            argument = extension << 8 | int.from_bytes(code[place + 1 : place + width], "little")
            place = end = place + width
            while self.caches is not None and code[place : place + 2] == b"\0\0":
                place += 2
            if self.caches and 2 * self.caches.get(str(code[end - 2]), (place - end) // 2) != place - end:
                raise NotSimple
            extension = argument if name == "EXTENDED" else 0
            if name not in ("SKIP", "EXTENDED"):
                yield name, int(implied) if implied else argument >> int(bits or 0)


PYTHONS = (
    Python("2.7", 4, f"{_CLASSIC} {_PYTHON_2}", wordcode=False),
    Python("3.3 to 3.5", 5, f"{_CLASSIC} 16=BINARY=4 131=CALL_PAIRS", wordcode=False),
    Python("3.6 and 3.7", 5, f"{_CLASSIC} {_WORDCODE}"),
    Python("3.8 to 3.10", 6, f"{_CLASSIC} {_WORDCODE}"),
    Python("3.11", 5, f"{_SHARED} {_3_11}", caches={"106": 4, "107": 2}),
    Python("3.12", 5, f"{_SHARED} {_3_12}", caches={"106": 9, "107": 1}),
    Python("3.13", 5, _3_13, caches={}),
    Python("3.14", 5, _3_14, caches={}),
)
