// Text from the user's data is inserted only through textContent, so it is never parsed as HTML.

const getElement = (id) => document.getElementById(id);
const rankingTable = getElement("ranking-table");
const MAX_INITIAL_ROWS = 100; // also the limit in print
let showsAllRows = false;
let sortedRows = [...(rankingTable?.tBodies[0].rows ?? [])];

// Sorts `table` by the column of `headerCell`, in descending order if it is already ascending.
function sortTable(table, headerCell) {
  const isAscending = headerCell.getAttribute("aria-sort") !== "ascending";
  for (const cell of headerCell.parentNode.cells) cell.removeAttribute("aria-sort");
  headerCell.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
  const getText = (row) => row.cells[headerCell.cellIndex].textContent;
  const parseNumber = (row) => Number(getText(row).replaceAll(",", ""));
  const collator = new Intl.Collator(undefined, { numeric: true });
  const compareRows = headerCell.classList.contains("number")
    ? (a, b) => parseNumber(a) - parseNumber(b)
    : (a, b) => collator.compare(getText(a), getText(b));
  const body = table.tBodies[0];
  const rows = [...body.rows].sort((a, b) => (isAscending ? compareRows(a, b) : compareRows(b, a)));
  body.append(...rows);
  if (table !== rankingTable) return;
  sortedRows = rows;
  filterRankingRows();
}

// Hides the rows that do not contain the search query, and lists first those whose ID or name equals it.
function filterRankingRows() {
  const query = getElement("search").value.trim().toLowerCase();
  const body = rankingTable.tBodies[0];
  const getTexts = (cells) => [...cells].map((cell) => cell.textContent.toLowerCase());
  const found = sortedRows.filter((row) => getTexts(row.cells).some((text) => text.includes(query)));
  const computePriority = (row) => {
    const texts = getTexts(row.querySelectorAll("[data-label=node], [data-label=name]"));
    return !query || texts[0] === query ? 0 : texts.includes(query) ? 1 : texts.some((text) => text.includes(query)) ? 2 : 3;
  };
  const priorities = new Map(found.map((row) => [row, computePriority(row)]));
  found.sort((a, b) => priorities.get(a) - priorities.get(b));
  for (const row of sortedRows) row.hidden = true;
  found.forEach((row, index) => {
    row.hidden = index >= MAX_INITIAL_ROWS && !showsAllRows;
    row.classList.toggle("print-overflow", index >= MAX_INITIAL_ROWS);
  });
  body.prepend(...found);
  body.dispatchEvent(new Event("itemschange"));
  const countText = found.length.toLocaleString("en");
  const listedText = `${sortedRows.length.toLocaleString("en")} nodes of this report`;
  getElement("search-status").textContent = !query ? "" : found.length ? `${countText} found` : `Not among the ${listedText}`;
  getElement("show-all").hidden = showsAllRows || found.length <= MAX_INITIAL_ROWS;
  getElement("show-all").textContent = `Show all ${countText}`;
}

function appendElement(parent, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement("div"), { className, textContent: text }));
}

// Returns the partners of `rank`. For a node without its own list, they are the nodes in whose lists it occurs.
function getPartners(data, rank) {
  const findReversePairs = ([centre, partners]) =>
    partners.filter((partner) => partner[0] === rank).map(([, to, from]) => [Number(centre), from, to]);
  return data.centres[rank] ?? Object.entries(data.centres).flatMap(findReversePairs).slice(0, MAX_INITIAL_ROWS);
}

// Opens the dialog for the node of rank `rank`. neighbourhoods.py documents the format of `data`.
function showNeighbourhood(data, rank) {
  const [label, name, , degree] = data.nodes[rank];
  const partners = getPartners(data, rank);
  const list = getElement("neighbourhood-partners");
  list.replaceChildren();
  for (const [partnerRank, totalTo, totalFrom] of partners) {
    const [partnerLabel, partnerName, shade] = data.nodes[partnerRank];
    const partner = appendElement(list, "partner");
    partner.dataset.rank = partnerRank;
    partner.role = "button";
    const rankText = `rank ${partnerRank.toLocaleString("en")}`;
    appendElement(partner, `shade${shade}`, `${partnerLabel}\n${partnerName ? `${partnerName}, ` : ""}${rankText}`);
    appendElement(partner, "", [totalTo && `received ${totalTo}`, totalFrom && `sent ${totalFrom}`].filter(Boolean).join("\n"));
  }
  list.dispatchEvent(new Event("itemschange"));

  const getCellText = (column) => rankingTable.querySelector(`[data-rank="${rank}"] [data-label=${column}]`)?.textContent;
  const selection = rank in data.centres ? "most anomalous" : "that this report holds";
  getElement("neighbourhood-title").textContent = (getCellText("node") ?? label) + (name ? ` (${name})` : "");
  getElement("neighbourhood-description").textContent =
    `Rank ${rank.toLocaleString("en")}${getCellText("reason") ? `: ${getCellText("reason")}` : ""}. ` +
    (getCellText("case") ? `In case ${getCellText("case")}. ` : "") +
    `It has ${degree.toLocaleString("en")} partner${degree === 1 ? "" : "s"}` +
    `${degree > partners.length ? `, and below are the ${partners.length} ${selection}` : ""}.` +
    (partners.length ? " Each shows what it received from this node, and sent to it." : "");
  if (getElement("neighbourhood").open) list.firstElementChild?.focus();
  else getElement("neighbourhood").showModal();
}

// Assigning the current fragment again does not scroll in every browser.
function showCase(row) {
  location.hash = `case-${row.dataset.case}`;
  getElement(`case-${row.dataset.case}`).scrollIntoView();
}

for (const table of document.querySelectorAll("table.sortable")) {
  for (const headerCell of table.tHead.rows[0].cells) {
    headerCell.addEventListener("click", () => sortTable(table, headerCell));
  }
}
if (getElement("cases")) makeNavigable(getElement("cases"), "[data-case]", showCase);
if (rankingTable) {
  const data = JSON.parse(getElement("neighbourhood-data").textContent);
  for (const container of [rankingTable.tBodies[0], getElement("neighbourhood-partners")]) {
    makeNavigable(container, "[data-rank]", (item) => showNeighbourhood(data, Number(item.dataset.rank)));
  }
  getElement("search").addEventListener("input", filterRankingRows);
  getElement("show-all").addEventListener("click", () => {
    showsAllRows = true;
    filterRankingRows();
  });
  filterRankingRows();
}
