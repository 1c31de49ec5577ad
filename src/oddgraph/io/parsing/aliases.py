"""Column aliases: the header names from which a column's role is inferred.

Names are compared without case, spaces or punctuation, so ``From Account``, ``from_account`` and ``fromAccount`` are
equal. Each role has tiers of patterns, and the first tier that matches a column is used. Two matches in that tier are
ambiguous, and callers ask the user to choose.
"""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from oddgraph._core.identifiers import MONEY_NAME, normalise_name

SOURCE, TARGET = SIDES = (0, 1)

_SIDE_WORDS = (
    "source|src|from|sender|sending|originator|originating|origin|orig|payer|debtor|debit(?=.)|remitter|caller|client"
    "|auftraggeber|infector",
    "target|tgt|destination|dest|dst|to|receiver|receiving|recipient|beneficiary|benef|bene|payee|creditor|credit(?=.)"
    "|callee|server|resp|empfänger|infectee",
)
_ID = "(?:id|node|account|acct|acc|number|num|no|nr|iban|ip|ipv4|address|addr|host|user|wallet|customer|party|name)"
_BANK = "(?:bank|bic|swift|sortcode|routing|institution)(?:id|code|number|no|name)?"
_ENDPOINT_PATTERNS = [f"({_ID}{{0,3}})(?:{side})({_ID}{{0,3}}|h)" for side in _SIDE_WORDS]
_BANK_PATTERNS = [f"(?:{side}){_BANK}|{_BANK}(?:{side})" for side in _SIDE_WORDS]
_NUMBERED_ENDPOINT = re.compile(r"(?:node|vertex|id|txid|user|account|protein|gene|region|area|ip|host)(?:id)?[12ab]")
_ENDPOINT_PAIRS = [
    *(("u", "v"), ("i", "j"), ("head", "tail"), ("cip", "sip"), ("sip", "dip"), ("sa", "da"), ("saddr", "daddr")),
    *((source, target) for source in ("node", "focal", "region", "area", "id") for target in ("neighbor", "neighbour")),
]
_START_ENDPOINT = re.compile(f"{_ID}{{1,3}}start|start{_ID}{{1,3}}")
_TRANSACTION = "(?:transaction|transfer|payment|tran|trans|txn|trx|tx|event|edge)"
_CURRENCY_CODE = (
    "(?:usd|eur|gbp|chf|jpy|cad|aud|nzd|inr|cny|hkd|sgd|sek|nok|dkk|pln|czk|brl|mxn|zar|btc|eth|usdt|usdc|bnb)"
)

_TIERS_BY_ROLE = {
    "node_id": ("node|nodeid|vertex|vertexid", f"{_ID}{{1,3}}(?<!name)|(?:region|tract|area|entity|geo)(?:id)?|fips"),
    "time": (
        f"{_TRANSACTION}?(?:timestamp|datetime|time|date|ts)(?:utc|ms)?",
        "step|timestep|epoch|unixtime|when|datum|buchungstag|buchungsdatum|fecha|timegenerated|firstseen"
        "|(?:booking|booked|posting|posted|created|start)(?:date|time|at)",
        "(?!.*(?:birth|open|clos|expir|upd|valid|cand|mand))(?:.*(?:date|timestamp|datetime)|(?:date|timestamp).*)|day",
    ),
    "amount": (
        f"{_TRANSACTION}?(?:amount|amt){_CURRENCY_CODE}?",
        f"{_TRANSACTION}?value{_CURRENCY_CODE}?|betrag|montant|importe|bedrag",
        "(?:amount|amt)(?:paid|sent|received)|(?:base|paid|sent|received|total|gross|net)(?:amount|amt)"
        f"|{_CURRENCY_CODE}(?:amount|amt)",
    ),
    "currency": (
        f"{_TRANSACTION}?(?:currency|ccy|curr|cur)(?:code)?(?<!paymentcurrency)|w(?:ä|ae)hrung|devise|divisa"
        "|moneda|moeda|munt|waluta",
        "(?!.*(?:concurrency|rate|amount|amt|value|conversion|cross|foreign|mismatch)).*(?:currency|ccy).*",
        "(?:token|asset|coin)symbol|asset|coin",
    ),
    "edge_type": ("edgetype|type|relation|relationship|reltype", f"{_TRANSACTION}type|kind"),
    "edge_id": (f"{_TRANSACTION}(?:id|no|number|ref|reference|hash)", "id|uid|uuid"),
    "port": (
        "(?:id|l4|tcp|udp)?(?:dst|dest|destination|target|server|resp|responder|to)(?:transport)?port(?:number|no|num)?"
        "|port(?:dst|dest|destination)|ds?port|dpt|dp|idrespp",
        "port|serviceport",
    ),
    "node_type": ("nodetype|type|kind", "(?:account|acct|entity|customer|party)type"),
    "name": ("name", "(?:node|account|acct|customer|display|full|holder|entity|party|host)name"),
    "period": ("period", "(?:iso|mmwr|epi)?week|month|quarter|day|date|time|timestamp|step", "year"),
    "label": ("label|class|isfraud|fraud",),
    "year": ("(?:iso|mmwr|epi|report)?(?:year|yr)|jahr",),
    "rate": ("(?:exchange|fx)?rate.*",),
    "bank": (_BANK,),
    "measure": ("weight|p|pvalue|pval|cases|counts?|population|baseline|expected|score|rating|balance|bytes",),
}
# Third tiers match too much to show that a row is a header.
_HEADER_PATTERNS = [
    *_ENDPOINT_PATTERNS,
    *_BANK_PATTERNS,
    *(tier for role, tiers in _TIERS_BY_ROLE.items() if role != "port" for tier in tiers[:2]),
    f"(?:start|end){_ID}.*|{_ID}{{1,3}}(?:start|end)",
]
_LABEL_NAME = re.compile(
    r"\b(?:(?:is)?(?:fraud|fraudulent|fraudster|sar|laundering|anomaly|anomalous|malicious|attack(?! rate)|suspicious"
    r"|illicit|outlier|flagged|phishing|scam|chargeback)|alert|alerted|alertid|labels?|ground truth|case id|typology)\b"
    r"|^(?:class|outcome|is ml|is bad|y true)$"
)
_KEYWORD_PATTERNS = {
    "money": MONEY_NAME.pattern,
    "count": r"\b(?:population|pop|einwohner|cases|deaths|counts?|bytes)\b",
    "time_of_day": r"time|zeit|\b(?:hour|heure|hora|tijd)\b",
    "date": r"\b(?:date|datetime|fecha|dob|birth|birthdate|birthday|born|buchungstag)\b|datum\b",
    "time": r"time(?!s\b|out|r\b)|date\b|datum|zeit|fecha|epoch|\b(?:ts|start|begin|end|first|last|seen|created|when)\b"
    r"|\b(?:at|on)$",
    "counter": r"^(?:(?:time|event|sim|simulation) )?(?:t|tick|ticks|round|epoch|time index|elapsed time)$",
    "past": r"birth|geburt|\b(?:dob|born|open|opened|opening|joined|since|registered|founded)\b",
    "other_time": r"clos|expir|upd|valid|modif|\b(?:end|ended|stop|last|due|until|maturity)\b",
    "payment": r"^(?:(?:total|grand|net|gross) )?(?:total|sum|price|cost|paid|payment|debit|credit|withdrawal|deposit"
    rf"|gross|net|quantity|money|dollars|euros|cents|{_CURRENCY_CODE})(?: (?:total|paid|{_CURRENCY_CODE}))?$",
    "other_amount": r"\b(?:fees?|tip|tax|vat|gas|balance|limit|commission|discount|rate|count|avg|average|mean|median"
    r"|min|max|std|pct|percent|ratio|score|z|zscore|log|id|type|code|bytes|packets|pkts)\b",
    "utc": r"\b(?:utc|gmt)$",
}
_AMOUNT_WORD = re.compile(r"\b(?:amount|amt|montant|importe|importo|bedrag|monto|kwota|umsatz)\b|betrag\b")
# "Value" means money only beside these words, unlike that of a sensor or a test.
_VALUE_QUALIFIERS = f"(?:(?:in|out|of|total|net|gross|token|sent|paid|wei|ether|{_TRANSACTION}|{_CURRENCY_CODE}) )*"
_VALUE_NAME = re.compile(f"{_VALUE_QUALIFIERS}value {_VALUE_QUALIFIERS}")
_SOURCE_PORT = re.compile(
    "(?:id|l4|tcp|udp)?(?:src|source|client|orig|from)(?:transport)?port(?:number|no|num)?|port(?:src|source)"
    "|[sc]port|spt|idorigp"
)
_DUPLICATE_SUFFIX = r"\.\d+$"
_BRACKETED_UNIT = r"(?<=\w)\s?[(\[][^()\[\]]*[)\]]$"


def make_key(name: str) -> str:
    """Return `name` without case, spaces or punctuation."""
    return normalise_name(name).replace(" ", "")


def find_role_columns(role: str, names: Iterable[str]) -> list[str]:
    """Return the `names` in the first matching tier of `role`. A bracketed unit, as in ``Amount (EUR)``, is ignored."""
    keys = {name: make_key(re.sub(f"{_BRACKETED_UNIT}|{_DUPLICATE_SUFFIX}", "", name)) for name in names}
    return match_first_tier(_TIERS_BY_ROLE[role], keys)


def match_first_tier(tiers: Iterable[str], keys_by_name: Mapping[str, str]) -> list[str]:
    """Return the names whose keys match the first of the patterns `tiers` that any key matches."""
    matches_by_tier = ([name for name, key in keys_by_name.items() if re.fullmatch(tier, key)] for tier in tiers)
    return next(filter(None, matches_by_tier), [])


def find_endpoint_pairs(names: Iterable[str]) -> list[tuple[str, str]]:
    """Return the candidate (source, target) pairs of `names`. ``src_ip`` pairs with ``dst_ip`` before ``dst_host``."""
    names = list(names)
    sources, targets = find_endpoint_columns(SOURCE, names), find_endpoint_columns(TARGET, names)
    if pairs := [(source, target) for source in sources for target in targets]:
        same_stem_pairs = [(source, target) for source, target in pairs if sources[source] == targets[target]]
        id_pairs = [(source, target) for source, target in pairs if "name" not in sources[source] + targets[target]]
        pairs = [pair for pair in same_stem_pairs if pair in id_pairs] or id_pairs or same_stem_pairs or pairs
        # Beside From and To, a Destination is something else, such as the card that a wallet pays out to.
        from_to_pairs = [pair for pair in pairs if tuple(map(make_key, pair)) == ("from", "to")]
        return from_to_pairs if from_to_pairs and len({source for source, _ in pairs}) == 1 else pairs
    if "_start" in names and "_end" in names:  # Neo4j's. Without the underscores, they are times.
        return [("_start", "_end")]
    names_by_key = {make_key(re.sub(_BRACKETED_UNIT, "", name)): name for name in names}
    start_pairs = [(key, key.replace("start", "end")) for key in filter(_START_ENDPOINT.fullmatch, names_by_key)]
    numbered_pairs = [
        (key, key[:-1] + chr(ord(key[-1]) + 1)) for key in filter(_NUMBERED_ENDPOINT.fullmatch, names_by_key)
    ]
    return [
        (names_by_key[source], names_by_key[target])
        for source, target in numbered_pairs + start_pairs + _ENDPOINT_PAIRS
        if source in names_by_key and target in names_by_key
    ]


def find_endpoint_columns(side: int, names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` that is an alias of `side` (`SOURCE` or `TARGET`) to its stem: ``ip`` for ``src_ip``."""
    matches = {
        name: re.fullmatch(_ENDPOINT_PATTERNS[side], make_key(re.sub(_DUPLICATE_SUFFIX, "", name))) for name in names
    }
    return {name: "".join(match.groups()) for name, match in matches.items() if match}


def split_side(name: str) -> tuple[int | None, str]:
    """Return the side that the first or last word of `name` denotes, and the rest: ``phone`` for ``to_phone``."""
    words = normalise_name(name).split()
    for side in SIDES if len(words) > 1 else ():
        for word, other_words in ((words[0], words[1:]), (words[-1], words[:-1])):
            if re.fullmatch(_SIDE_WORDS[side], word):
                return side, "_".join(other_words)
    return None, name


def find_display_name_pairs(names: Iterable[str]) -> list[tuple[str, str]]:
    """Return the pairs of `names` such as ``sender_name`` and ``receiver_name``."""
    return find_endpoint_pairs(name for name in names if "name" in make_key(name))


def find_bank_columns(side: int, names: Iterable[str]) -> list[str]:
    """Return the `names` that are aliases of the bank of `side` (`SOURCE` or `TARGET`)."""
    return [name for name in names if re.fullmatch(_BANK_PATTERNS[side], make_key(name))]


def find_currency_in_name(name: str) -> str | None:
    """Return the currency that a `name` such as ``amount_usd`` or ``Amount (€)`` declares for its whole column."""
    code_pattern = rf"(?:\b|(?<=amount)|(?<=amt)){_CURRENCY_CODE}(?:\b|(?=am))"
    match = re.search(code_pattern, normalise_name(name)) or re.search("[€£]", name)
    return match[0].upper() if match else None


@lru_cache(4096)
def is_alias(cell: str) -> bool:
    """Return whether `cell` is a column alias of any role."""
    key = make_key(cell)
    return not key.isdigit() and any(re.fullmatch(pattern, key) for pattern in _HEADER_PATTERNS)


def is_amount_name(name: str) -> bool:
    """Return whether the words of `name` denote a sum of money, as in ``Value_in_USD`` or ``Billing Amount``."""
    words = normalise_name(name)
    return bool(_AMOUNT_WORD.search(words) or _VALUE_NAME.fullmatch(f"{words} "))


def is_source_port_name(name: str) -> bool:
    return bool(_SOURCE_PORT.fullmatch(make_key(name)))


def is_label_name(name: str) -> bool:
    """Return whether the column `name` records the result of an investigation, which would leak into a detector."""
    return bool(_LABEL_NAME.search(normalise_name(name)))


def has_keyword(name: str, category: str) -> bool:
    """Return whether the column `name` has a word of `category`, a key of `_KEYWORD_PATTERNS`."""
    return bool(re.search(_KEYWORD_PATTERNS[category], normalise_name(name)))
