"""The numbers of the opcodes that are read, in each Python."""

from typing import NamedTuple, TypeAlias

Version: TypeAlias = tuple[int, int]


class Opcode(NamedTuple):
    name: str
    caches: int
    """How many words of zeros follow it, which the interpreter uses as an inline cache."""


# From each Python's own `opcode` module. A cell is the number, then any count of caches.
_TABLE = """\
                                      2.7    3.4    3.5    3.6    3.7    3.8    3.9   3.10   3.11   3.12   3.13   3.14
BEFORE_WITH                             .      .      .      .      .      .      .      .     53     53      2      .
BEGIN_FINALLY                           .      .      .      .      .     53      .      .      .      .      .      .
BINARY_ADD                             23     23     23     23     23     23     23     23      .      .      .      .
BINARY_AND                             64     64     64     64     64     64     64     64      .      .      .      .
BINARY_DIVIDE                          21      .      .      .      .      .      .      .      .      .      .      .
BINARY_FLOOR_DIVIDE                    26     26     26     26     26     26     26     26      .      .      .      .
BINARY_MATRIX_MULTIPLY                  .      .     16     16     16     16     16     16      .      .      .      .
BINARY_MODULO                          22     22     22     22     22     22     22     22      .      .      .      .
BINARY_MULTIPLY                        20     20     20     20     20     20     20     20      .      .      .      .
BINARY_OP                               .      .      .      .      .      .      .      .  122+1  122+1   45+1   44+5
BINARY_OR                              66     66     66     66     66     66     66     66      .      .      .      .
BINARY_POWER                           19     19     19     19     19     19     19     19      .      .      .      .
BINARY_SLICE                            .      .      .      .      .      .      .      .      .     26      4      1
BINARY_SUBSCR                          25     25     25     25     25     25     25     25   25+4   25+1    5+1      .
BINARY_SUBTRACT                        24     24     24     24     24     24     24     24      .      .      .      .
BINARY_TRUE_DIVIDE                     27     27     27     27     27     27     27     27      .      .      .      .
BINARY_XOR                             65     65     65     65     65     65     65     65      .      .      .      .
BREAK_LOOP                             80     80     80     80     80      .      .      .      .      .      .      .
BUILD_CONST_KEY_MAP                     .      .      .    156    156    156    156    156    156    156     46      .
BUILD_LIST                            103    103    103    103    103    103    103    103    103    103     47     46
BUILD_LIST_UNPACK                       .      .    149    149    149    149      .      .      .      .      .      .
BUILD_MAP                             105    105    105    105    105    105    105    105    105    105     48     47
BUILD_MAP_UNPACK                        .      .    150    150    150    150      .      .      .      .      .      .
BUILD_MAP_UNPACK_WITH_CALL              .      .    151    151    151    151      .      .      .      .      .      .
BUILD_SLICE                           133    133    133    133    133    133    133    133    133    133     50     49
BUILD_STRING                            .      .      .    157    157    157    157    157    157    157     51     50
BUILD_TUPLE                           102    102    102    102    102    102    102    102    102    102     52     51
BUILD_TUPLE_UNPACK                      .      .    152    152    152    152      .      .      .      .      .      .
BUILD_TUPLE_UNPACK_WITH_CALL            .      .      .    158    158    158      .      .      .      .      .      .
CALL                                    .      .      .      .      .      .      .      .  171+4  171+3   53+3   52+3
CALL_FUNCTION                         131    131    131    131    131    131    131    131      .      .      .      .
CALL_FUNCTION_EX                        .      .      .    142    142    142    142    142    142    142     54      4
CALL_FUNCTION_KW                      141    141    141    141    141    141    141    141      .      .      .      .
CALL_FUNCTION_VAR                     140    140    140      .      .      .      .      .      .      .      .      .
CALL_FUNCTION_VAR_KW                  142    142    142      .      .      .      .      .      .      .      .      .
CALL_INTRINSIC_1                        .      .      .      .      .      .      .      .      .    173     55     53
CALL_KW                                 .      .      .      .      .      .      .      .      .      .     57   55+3
CALL_METHOD                             .      .      .      .    161    161    161    161      .      .      .      .
COMPARE_OP                            107    107    107    107    107    107    107    107  107+2  107+1   58+1   56+1
CONTAINS_OP                             .      .      .      .      .      .    118    118    118    118   59+1   57+1
CONVERT_VALUE                           .      .      .      .      .      .      .      .      .      .     60     58
COPY                                    .      .      .      .      .      .      .      .    120    120     61     59
COPY_FREE_VARS                          .      .      .      .      .      .      .      .    149    149     62     60
DELETE_FAST                           126    126    126    126    126    126    126    126    126    126     65     63
DICT_MERGE                              .      .      .      .      .      .    164    164    164    164     68     66
DICT_UPDATE                             .      .      .      .      .      .    165    165    165    165     69     67
DUP_TOP                                 4      4      4      4      4      4      4      4      .      .      .      .
DUP_TOPX                               99      .      .      .      .      .      .      .      .      .      .      .
DUP_TOP_TWO                             .      5      5      5      5      5      5      5      .      .      .      .
END_FINALLY                            88     88     88     88     88     88      .      .      .      .      .      .
END_FOR                                 .      .      .      .      .      .      .      .      .      4     11      9
EXTENDED_ARG                          145    144    144    144    144    144    144    144    144    144     71     69
FORMAT_SIMPLE                           .      .      .      .      .      .      .      .      .      .     14     12
FORMAT_VALUE                            .      .      .    155    155    155    155    155    155    155      .      .
FORMAT_WITH_SPEC                        .      .      .      .      .      .      .      .      .      .     15     13
FOR_ITER                               93     93     93     93     93     93     93     93     93   93+1   72+1   70+1
GEN_START                               .      .      .      .      .      .      .    129      .      .      .      .
GET_ITER                               68     68     68     68     68     68     68     68     68     68     19     16
IMPORT_FROM                           109    109    109    109    109    109    109    109    109    109     74     72
IMPORT_NAME                           108    108    108    108    108    108    108    108    108    108     75     73
INPLACE_ADD                            55     55     55     55     55     55     55     55      .      .      .      .
INPLACE_AND                            77     77     77     77     77     77     77     77      .      .      .      .
INPLACE_DIVIDE                         58      .      .      .      .      .      .      .      .      .      .      .
INPLACE_FLOOR_DIVIDE                   28     28     28     28     28     28     28     28      .      .      .      .
INPLACE_MATRIX_MULTIPLY                 .      .     17     17     17     17     17     17      .      .      .      .
INPLACE_MODULO                         59     59     59     59     59     59     59     59      .      .      .      .
INPLACE_MULTIPLY                       57     57     57     57     57     57     57     57      .      .      .      .
INPLACE_OR                             79     79     79     79     79     79     79     79      .      .      .      .
INPLACE_POWER                          67     67     67     67     67     67     67     67      .      .      .      .
INPLACE_SUBTRACT                       56     56     56     56     56     56     56     56      .      .      .      .
INPLACE_TRUE_DIVIDE                    29     29     29     29     29     29     29     29      .      .      .      .
INPLACE_XOR                            78     78     78     78     78     78     78     78      .      .      .      .
IS_OP                                   .      .      .      .      .      .    117    117    117    117     76     74
JUMP_ABSOLUTE                         113    113    113    113    113    113    113    113      .      .      .      .
JUMP_BACKWARD                           .      .      .      .      .      .      .      .    140    140   77+1   75+1
JUMP_BACKWARD_NO_INTERRUPT              .      .      .      .      .      .      .      .    134    134     78     76
JUMP_FORWARD                          110    110    110    110    110    110    110    110    110    110     79     77
JUMP_IF_FALSE_OR_POP                  111    111    111    111    111    111    111    111    111      .      .      .
JUMP_IF_TRUE_OR_POP                   112    112    112    112    112    112    112    112    112      .      .      .
KW_NAMES                                .      .      .      .      .      .      .      .    172    172      .      .
LIST_APPEND                            94    145    145    145    145    145    145    145    145    145     80     78
LIST_EXTEND                             .      .      .      .      .      .    162    162    162    162     81     79
LIST_TO_TUPLE                           .      .      .      .      .      .     82     82     82      .      .      .
LOAD_ASSERTION_ERROR                    .      .      .      .      .      .     74     74     74     74     23      .
LOAD_ATTR                             106    106    106    106    106    106    106    106  106+4  106+9   82+9   80+9
LOAD_CLOSURE                          135    135    135    135    135    135    135    135    136    136      .      .
LOAD_COMMON_CONSTANT                    .      .      .      .      .      .      .      .      .      .      .     81
LOAD_CONST                            100    100    100    100    100    100    100    100    100    100     83     82
LOAD_DEREF                            136    136    136    136    136    136    136    136    137    137     84     83
LOAD_FAST                             124    124    124    124    124    124    124    124    124    124     85     84
LOAD_FAST_AND_CLEAR                     .      .      .      .      .      .      .      .      .    143     86     85
LOAD_FAST_BORROW                        .      .      .      .      .      .      .      .      .      .      .     86
LOAD_FAST_BORROW_LOAD_FAST_BORROW       .      .      .      .      .      .      .      .      .      .      .     87
LOAD_FAST_CHECK                         .      .      .      .      .      .      .      .      .    127     87     88
LOAD_FAST_LOAD_FAST                     .      .      .      .      .      .      .      .      .      .     88     89
LOAD_GLOBAL                           116    116    116    116    116    116    116    116  116+5  116+4   91+4   92+4
LOAD_METHOD                             .      .      .      .    160    160    160    160 160+10      .      .      .
LOAD_SMALL_INT                          .      .      .      .      .      .      .      .      .      .      .     94
LOAD_SPECIAL                            .      .      .      .      .      .      .      .      .      .      .     95
MAKE_CELL                               .      .      .      .      .      .      .      .    135    135     94     97
MAKE_CLOSURE                          134    134    134      .      .      .      .      .      .      .      .      .
MAKE_FUNCTION                         132    132    132    132    132    132    132    132    132    132     26     23
MAP_ADD                               147    147    147    147    147    147    147    147    147    147     95     98
NOP                                     9      9      9      9      9      9      9      9      9      9     30     27
NOT_TAKEN                               .      .      .      .      .      .      .      .      .      .      .     28
POP_BLOCK                              87     87     87     87     87     87     87     87      .      .      .      .
POP_EXCEPT                              .     89     89     89     89     89     89     89     89     89     31     29
POP_FINALLY                             .      .      .      .      .    163      .      .      .      .      .      .
POP_ITER                                .      .      .      .      .      .      .      .      .      .      .     30
POP_JUMP_BACKWARD_IF_FALSE              .      .      .      .      .      .      .      .    175      .      .      .
POP_JUMP_BACKWARD_IF_NONE               .      .      .      .      .      .      .      .    174      .      .      .
POP_JUMP_BACKWARD_IF_NOT_NONE           .      .      .      .      .      .      .      .    173      .      .      .
POP_JUMP_BACKWARD_IF_TRUE               .      .      .      .      .      .      .      .    176      .      .      .
POP_JUMP_FORWARD_IF_FALSE               .      .      .      .      .      .      .      .    114      .      .      .
POP_JUMP_FORWARD_IF_NONE                .      .      .      .      .      .      .      .    129      .      .      .
POP_JUMP_FORWARD_IF_NOT_NONE            .      .      .      .      .      .      .      .    128      .      .      .
POP_JUMP_FORWARD_IF_TRUE                .      .      .      .      .      .      .      .    115      .      .      .
POP_JUMP_IF_FALSE                     114    114    114    114    114    114    114    114      .    114   97+1  100+1
POP_JUMP_IF_NONE                        .      .      .      .      .      .      .      .      .    129   98+1  101+1
POP_JUMP_IF_NOT_NONE                    .      .      .      .      .      .      .      .      .    128   99+1  102+1
POP_JUMP_IF_TRUE                      115    115    115    115    115    115    115    115      .    115  100+1  103+1
POP_TOP                                 1      1      1      1      1      1      1      1      1      1     32     31
PRECALL                                 .      .      .      .      .      .      .      .  166+1      .      .      .
PRINT_ITEM                             71      .      .      .      .      .      .      .      .      .      .      .
PRINT_NEWLINE                          72      .      .      .      .      .      .      .      .      .      .      .
PUSH_EXC_INFO                           .      .      .      .      .      .      .      .     35     35     33     32
PUSH_NULL                               .      .      .      .      .      .      .      .      2      2     34     33
RAISE_VARARGS                         130    130    130    130    130    130    130    130    130    130    101    104
RERAISE                                 .      .      .      .      .      .     48    119    119    119    102    105
RESUME                                  .      .      .      .      .      .      .      .    151    151    149    128
RETURN_CONST                            .      .      .      .      .      .      .      .      .    121    103      .
RETURN_GENERATOR                        .      .      .      .      .      .      .      .     75     75     35     34
RETURN_VALUE                           83     83     83     83     83     83     83     83     83     83     36     35
ROT_FOUR                                5      .      .      .      .      6      6      6      .      .      .      .
ROT_N                                   .      .      .      .      .      .      .     99      .      .      .      .
ROT_THREE                               3      3      3      3      3      3      3      3      .      .      .      .
ROT_TWO                                 2      2      2      2      2      2      2      2      .      .      .      .
SETUP_EXCEPT                          121    121    121    121    121      .      .      .      .      .      .      .
SETUP_FINALLY                         122    122    122    122    122    122    122    122      .      .      .      .
SETUP_LOOP                            120    120    120    120    120      .      .      .      .      .      .      .
SETUP_WITH                            143    143    143    143    143    143    143    143      .      .      .      .
SET_FUNCTION_ATTRIBUTE                  .      .      .      .      .      .      .      .      .      .    106    108
SLICE+0                                30      .      .      .      .      .      .      .      .      .      .      .
SLICE+1                                31      .      .      .      .      .      .      .      .      .      .      .
SLICE+2                                32      .      .      .      .      .      .      .      .      .      .      .
SLICE+3                                33      .      .      .      .      .      .      .      .      .      .      .
STORE_ATTR                             95     95     95     95     95     95     95     95   95+4   95+4  108+4  110+4
STORE_DEREF                           137    137    137    137    137    137    137    137    138    138    109    111
STORE_FAST                            125    125    125    125    125    125    125    125    125    125    110    112
STORE_FAST_LOAD_FAST                    .      .      .      .      .      .      .      .      .      .    111    113
STORE_FAST_STORE_FAST                   .      .      .      .      .      .      .      .      .      .    112    114
STORE_GLOBAL                           97     97     97     97     97     97     97     97     97     97    113    115
STORE_MAP                              54     54      .      .      .      .      .      .      .      .      .      .
STORE_SUBSCR                           60     60     60     60     60     60     60     60   60+1   60+1   39+1   38+1
SWAP                                    .      .      .      .      .      .      .      .     99     99    115    117
TO_BOOL                                 .      .      .      .      .      .      .      .      .      .   40+3   39+3
UNARY_INVERT                           15     15     15     15     15     15     15     15     15     15     41     40
UNARY_NEGATIVE                         11     11     11     11     11     11     11     11     11     11     42     41
UNARY_NOT                              12     12     12     12     12     12     12     12     12     12     43     42
UNARY_POSITIVE                         10     10     10     10     10     10     10     10     10      .      .      .
UNPACK_EX                               .     94     94     94     94     94     94     94     94     94    116    118
UNPACK_SEQUENCE                        92     92     92     92     92     92     92     92   92+1   92+1  117+1  119+1
WITH_CLEANUP                           81     81      .      .      .      .      .      .      .      .      .      .
WITH_CLEANUP_FINISH                     .      .     82     82     82     82      .      .      .      .      .      .
WITH_CLEANUP_START                      .      .     81     81     81     81      .      .      .      .      .      .
WITH_EXCEPT_START                       .      .      .      .      .      .     49     49     49     49     44     43
YIELD_VALUE                            86     86     86     86     86     86     86     86     86    150    118    120
"""


def _parse_table() -> dict[Version, dict[int, Opcode]]:
    heading, *rows = (line.split() for line in _TABLE.splitlines())
    versions = [(int(label[0]), int(label[2:])) for label in heading]
    opcodes: dict[Version, dict[int, Opcode]] = {version: {} for version in versions}
    for name, *cells in rows:
        for version, cell in zip(versions, cells, strict=True):
            if cell != ".":
                number, _, caches = cell.partition("+")
                opcodes[version][int(number)] = Opcode(name, int(caches or 0))
    return opcodes


OPCODES = _parse_table()
