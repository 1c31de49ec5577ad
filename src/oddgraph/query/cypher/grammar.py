"""The grammar of patterns and conditions, and syntax errors that show their offset and suggest a correction."""

import re
from difflib import get_close_matches

from lark import Lark, Tree, UnexpectedCharacters, UnexpectedToken

from oddgraph._core import InputError, format_option

_MAX_SOURCE_BYTES = 64 * 1024
_CONTEXT_CHARACTERS = 60  # shown on each side of an error

# An alias that starts with "build_" names a method of the parser's transformer. Any other names an operation.
_GRAMMAR = r"""
pattern: _MATCH? _clause (_MATCH _clause)* returns? ";"?
_clause: path ("," path)* filter?
path: (path_name "=")? node (edge node)*
path_name: NAME
node: "(" _details ")"
edge: LEFT_ARROWHEAD? DASH ("[" _details "]")? DASH RIGHT_ARROWHEAD?
_details: NAME? types? properties? filter?
types: ":" _type ("|" ":"? _type)* -> build_types
_type: NAME | NUMBER | TEXT
properties: "{" (property ("," property)*)? "}" -> build_properties
property: NAME ":" expression
?filter: _WHERE expression
returns: _RETURN _DISTINCT? (STAR | expression (_AS NAME)? ("," expression (_AS NAME)?)*)

?condition: _WHERE? expression
?expression: conjunction | conjunction (_OR conjunction)+ -> or
?conjunction: negation | negation (_AND negation)+ -> and
?negation: comparison | _NOT negation -> not
?comparison: test | test (COMPARE test)+ -> build_comparison
?test: sum
    | sum _IN _list -> in
    | sum _IS _NULL -> is_null
    | negated_test -> not
    | sum TEXT_TEST sum -> build_binary_operation
negated_test: sum _NOT _IN _list -> in
    | sum _IS _NOT _NULL -> is_null
?sum: product | sum (PLUS | DASH) product -> build_binary_operation
?product: signed | product (STAR | DIVIDE) signed -> build_binary_operation
?signed: atom | DASH signed -> build_unary_minus
?atom: (NUMBER | TEXT | BOOLEAN) -> build_literal
    | _NULL -> build_null
    | NAME ("." NAME)* -> build_name
    | NAME types -> build_type_test
    | NAME "(" (expression | properties) ")" -> build_call
    | "(" expression ")"
_list: "[" (expression ("," expression)*)? "]"

_MATCH.2: /match\b/i
_WHERE.2: /where\b/i
_RETURN.2: /return\b/i
_DISTINCT.2: /distinct\b/i
_AS.2: /as\b/i
_OR.2: /or\b/i
_AND.2: /and\b/i
_NOT.2: /not\b/i
_IN.2: /in\b/i
_IS.2: /is\b/i
_NULL.2: /null\b/i
BOOLEAN.2: /(true|false)\b/i
TEXT_TEST.2: /(starts\s+with|ends\s+with|contains)\b|=~/i
COMPARE: /<>|!=|<=|>=|<|>|=/
NAME: /[^\W\d]\w*|`(?:[^`]|``)+`/
NUMBER: /(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?!\w)/
TEXT: /'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"/s
LEFT_ARROWHEAD: "<"
RIGHT_ARROWHEAD: ">"
DASH: "-"
PLUS: "+"
STAR: "*"
DIVIDE: /\/(?!\/)|%/
%ignore /\s+|\/\/[^\n]*/
"""
_PARSER = Lark(_GRAMMAR, parser="lalr", start=["pattern", "condition"], maybe_placeholders=False)

_FIXED_LENGTH_HINT = "A pattern has a fixed number of edges. For a range, use a shape such as chain:2..5."
_EDGE_TEST_HINT = "A condition cannot test for an edge. Write required edges before WHERE; none can be forbidden."
_AGGREGATION_HINT = "Each match is listed, and none are counted or summed. For a node of high degree, try fan-in:5."

# Common syntax errors: a regular expression for the text before the error offset, one for the text from that offset on,
# and the hint. The first entry that matches is used.
_SYNTAX_HINTS = [
    (r"=$", r"=", "Write = to test for equality."),
    (r"=$", r"[<>]", "Write >= or <=."),
    (r"", r"&&?", "Write AND."),
    (r"\|?$", r"\|", "Write OR between conditions."),
    (r":\s*$", r"!", "To exclude a type, write WHERE NOT a:Company."),
    (r"", r"!", "Write NOT."),
    (r"", r"[≥≤≠]", "Write >=, <= or <>."),
    (r"", r"[‘’“”]", "Use straight quotes around text, as in 'UK'."),
    (r"", r"[→←–—]", "Write edges in ASCII characters: -->, <-- or --."),
    (r"", r"['\"`](?!.*['\"`])", "This quote is never closed."),
    (r"^\s*$", r"['\"]", "Leave out the quotes around the whole text. On Windows, quote it with \" and not '."),
    (r"\[[^\]]*$", r"\*", _FIXED_LENGTH_HINT),
    (r"(->|[-\]]-)\s*$", r"[{+*]", _FIXED_LENGTH_HINT),
    (r"\(\s*\w*\s*:\s*\w+\s*$", r"[:&]", "A node has one type. For either of two, write (a:Company|Person)."),
    (r"\b(where|and|or|not)\s*\(\w*\)\s*<?-+$", r"[>\[(]", _EDGE_TEST_HINT),
    (r"\bcount\s*\($", r"\*", _AGGREGATION_HINT),
    (r"", r"(with|unwind|call|union)\b", "A pattern has only MATCH, WHERE and RETURN. " + _AGGREGATION_HINT),
    (r"\bduration\.\w+$", r"\(", "Subtract the times, as in y.time - x.time < '2d'."),
    (r"[0-9]%\s*$", r"[*)]|(and|or)\b|$", "Write a percentage as a number, as in 0.9 for 90%."),
    (r"\)\s*-\s*$", r">", "Write --> for an edge, or -[x]-> to name it."),
    (r"\)\s*<\s*-\s*$", r"\(", "Write <-- for an edge, or <-[x]- to name it."),
    (r"\)\s*-\s*$", r"\(", "Write -- for an edge in either direction, or --> to follow direction."),
    (r"\]\s*$", r"[>(]", "Write the edge as -[x]-> or -[x]-."),
    (r"(--|\]-)>?\s*$", r"\w", "Put each node in round brackets, as in (a)-->(b)."),
    (r"\bin\s*$", r"", "Put the list in square brackets, as in IN ['UK', 'FR']."),
    (r"\bis\s*(not\s*)?$", r"", "IS goes with NULL or NOT NULL. To compare values, write = or <>."),
    (r"", r"(starts|ends)\b", "Write STARTS WITH or ENDS WITH."),
    (r"", r"like\b", "Write STARTS WITH, ENDS WITH, CONTAINS, or =~ with a regular expression."),
    (r"", r"between\b", "Write a range as 10 <= amount <= 20."),
    (r"", r"(limit|skip|order)\b", f"Matches are sorted by score. Choose how many with {format_option('top')}."),
    (
        r"^\s*optional\s*$|\)\s*$",
        r"(optional\s+)?match\b",
        f"For edges that may be absent, use {format_option('edits')}.",
    ),
    (r"[0-9]$", r",[0-9]{3}", "Write numbers without separators, as in 10000."),
    (r"", r"[0-9]+_[0-9]{3}", "Write numbers without separators, as in 10000."),
    (r"[0-9]{4}-[0-9-]*\s*$", r"[0-9]", "Put a date in quotes, as in '2024-01-31 12:00'."),
    (r"", r"[0-9.]+[a-z]", "Put text and durations in quotes, as in '7d'. Write numbers in full."),
    (r"", r"[$€£]", "Write the value itself, as a plain number or as text in quotes."),
    (r"\{[^}]*$", r"=", "Write a property as {name: value}."),
    (r"\)\s*$", r"\(", "Join two nodes with an edge such as -->, or separate them with a comma."),
]
_NAME_TERMINALS = {"NAME", "NUMBER", "TEXT", "COLON"}  # valid where a name or a type is expected
_KEYWORDS = ["MATCH", "WHERE", "RETURN", "AND", "OR", "IN", "IS"]


def parse_source(text: str, start_rule: str) -> Tree:
    """Return the parse tree of `text`. `start_rule` is "pattern" or "condition"."""
    if (byte_count := len(text.encode(errors="replace"))) > _MAX_SOURCE_BYTES:
        raise InputError(
            f"The {start_rule} has {byte_count:,} bytes, and the limit is {_MAX_SOURCE_BYTES // 1024} KiB."
        )
    if surrogate := re.search("[\ud800-\udfff]", text):
        raise InputError(f"Character {surrogate.start() + 1} of the {start_rule} is not valid text. Type it again.")
    try:
        return _PARSER.parse(text, start=start_rule)
    except UnexpectedCharacters as error:
        offset, expected = error.pos_in_stream or 0, set(error.allowed)
    except UnexpectedToken as error:
        offset = len(text.rstrip()) if error.token.type == "$END" else error.token.start_pos or 0
        expected = error.accepts or error.expected
    raise make_syntax_error(text, offset, _select_hint(text[:offset], text[offset:], expected))


def make_syntax_error(text: str, offset: int, message: str) -> InputError:
    """Return an error that shows the line of `text` that contains `offset`, with a caret under that character."""
    *earlier_lines, before = text[:offset].split("\n")
    after = text[offset:].partition("\n")[0]
    line_label = f"line {len(earlier_lines) + 1}, " if "\n" in text.strip() else ""
    location = f"{line_label}column {len(before) + 1}"
    before = before if len(before) <= _CONTEXT_CHARACTERS else "..." + before[-_CONTEXT_CHARACTERS:]
    after = after if len(after) <= _CONTEXT_CHARACTERS else after[:_CONTEXT_CHARACTERS] + "..."
    excerpt = "".join(character if character.isprintable() else " " for character in before + after)
    return InputError(f"Cannot read this at {location}:\n  {excerpt}\n  {' ' * len(before)}^\n{message}")


def _select_hint(before: str, after: str, expected: set[str]) -> str:
    """Return the hint for a syntax error between `before` and `after`, where the `expected` terminals were valid."""
    for before_regex, after_regex, hint in _SYNTAX_HINTS:
        is_before_matched = re.search(before_regex, before[-_CONTEXT_CHARACTERS:], re.IGNORECASE)
        if is_before_matched and re.match(after_regex, after, re.IGNORECASE | re.DOTALL):
            return hint
    next_word = re.split(r"\W", after[:20])[0].upper()
    if closest := get_close_matches(next_word, [keyword for keyword in _KEYWORDS if f"_{keyword}" in expected], n=1):
        return f"Did you mean {closest[0]}?"
    missing_bracket = "".join(
        closing
        for terminal, opening, closing in (("RPAR", "(", ")"), ("RSQB", "[", "]"), ("RBRACE", "{", "}"))
        if terminal in expected and before.count(opening) > before.count(closing)
    )[:1]
    quoting_hint = "in back quotes, as in `Amount Paid`."
    general_hints = [  # the first whose condition is true is used
        ("BOOLEAN" in expected, "A value is missing here: a column, a number, or text in quotes."),
        (expected == {"LPAR"} or "EQUAL" in expected, "A node in round brackets belongs here, as in (a)-->(b)."),
        (expected <= _NAME_TERMINALS, f"A name is missing here. Put one with spaces or symbols {quoting_hint}"),
        (missing_bracket != "", f"A closing {missing_bracket} is missing here."),
        (after[:1] in (")", "]", "}"), f"This {after[:1]} closes nothing. Remove it, or add its opening bracket."),
        ("_AND" in expected, f"Join conditions with AND or OR. Put a name with spaces {quoting_hint}"),
        ("_WHERE" in expected, "Add an edge such as -->, a comma and another path, or WHERE and a condition."),
        (True, "Write edges as -->, <--, -- or -[x]->, as in (a)-[x]->(b) WHERE x.amount > 100."),
    ]
    return next(hint for is_applicable, hint in general_hints if is_applicable)
