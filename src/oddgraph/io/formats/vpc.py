"""Reads AWS VPC flow logs in the default format of version 2, which CloudWatch exports without a header."""

import re
from collections.abc import Iterable

from oddgraph.io.base import ParseContext, Table
from oddgraph.io.formats.delimited import parse_delimited

SIGNATURE = re.compile(rb"2 (?:[0-9]{12}|unknown) eni-\w+(?: \S+){10} (?:OK|NODATA|SKIPDATA)\n")
_FIELD_NAMES = (
    *("version", "account-id", "interface-id", "srcaddr", "dstaddr", "srcport", "dstport", "protocol", "packets"),
    *("bytes", "start", "end", "action", "log-status"),
)


def parse_flow_log(blocks: Iterable[bytes], source_name: str, context: ParseContext) -> Table:
    """Parse the blocks of `read_text_blocks`. The columns keep their positional names if an option uses one."""
    later_blocks = iter(blocks)
    table = parse_delimited(next(later_blocks), later_blocks, source_name, context)
    if len(table.columns) == len(_FIELD_NAMES) and not context.requested_names & table.columns.keys():
        columns = zip(_FIELD_NAMES, table.columns.values(), strict=True)
        table.columns, table.has_header = {name: column.alias(name) for name, column in columns}, True
        table.notes.append("the default fields of a VPC flow log")
    return table
