// Keys, verdicts and expansion. All HTML comes from the server's templates, which escape the user's text.

const MESSAGE_TIMEOUT_MILLISECONDS = 2500;
const getElement = (id) => document.getElementById(id);
let moveRowFocus = null; // of the page's first list
let messageTimer = null;
let pendingSave = Promise.resolve(); // saves run in order, and a key that leaves the page waits for them

function showMessage(text, isError = false) {
  const message = getElement("message");
  Object.assign(message, { textContent: text, hidden: false, className: isError ? "error" : "" });
  clearTimeout(messageTimer);
  if (!isError) messageTimer = setTimeout(() => (message.hidden = true), MESSAGE_TIMEOUT_MILLISECONDS);
}

async function fetchText(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server does not answer. Start oddgraph serve again, and open the address that it prints.");
  });
  const text = await response.text();
  if (response.ok) return text;
  const isPage = response.headers.get("Content-Type").startsWith("text/html");
  throw new Error(isPage ? parseHtml(text).querySelector(".warning").textContent : text);
}

const parseHtml = (text) => new DOMParser().parseFromString(text, "text/html").body;
const showError = (error) => showMessage(error.message, true);

function initialiseLists(root) {
  const openRow = (row) => location.assign(row.dataset.url ?? row.querySelector("a").href);
  const movers = [...root.querySelectorAll("[data-navigable]")].map((list) => makeNavigable(list, "tbody tr", openRow));
  moveRowFocus = movers[0] ?? null;
}

function initialiseDiagrams(root) {
  for (const diagram of root.querySelectorAll("svg.diagram")) {
    makeNavigable(diagram, "[data-node]", (box) => expandNode(box).catch(showError));
  }
}

// Shows the neighbours of `box` below its diagram, in place of any expansions that followed that diagram.
async function expandNode(box) {
  const query = new URLSearchParams({ id: box.dataset.node });
  const expansion = parseHtml(await fetchText(`${document.body.dataset.neighboursUrl}?${query}`)).firstElementChild;
  const container = getElement("neighbours");
  const parent = box.closest(".expansion");
  while (container.lastElementChild && container.lastElementChild !== parent) container.lastElementChild.remove();
  box.closest("svg").querySelector(".expanded")?.classList.remove("expanded");
  box.classList.add("expanded");
  container.append(expansion);
  initialiseDiagrams(expansion);
  expansion.querySelector("[data-close]").addEventListener("click", () => {
    while (expansion.isConnected) container.lastElementChild.remove();
    box.classList.remove("expanded");
    box.focus();
  });
  expansion.scrollIntoView({ block: "nearest" });
}

// Saves a verdict, a note or both. The note stays in its field until the server has stored it.
async function saveVerdict(form, verdict) {
  const field = form.elements.note;
  const note = field.value;
  if (!verdict && !note.trim()) return;
  const body = new URLSearchParams({ verdict, note });
  const history = parseHtml(await fetchText(form.action, { method: "POST", body })).firstElementChild;
  const scope = form.closest("[data-verdict-scope]");
  const savedVerdict = history.firstElementChild.dataset.verdict;
  for (const [name, step] of [[form.dataset.verdict, -1], [savedVerdict, 1]]) {
    const count = document.querySelector(`[data-count=${name}]`);
    if (count && !scope.querySelector(".badge.earlier")) count.textContent = Number(count.textContent) + step;
  }
  form.dataset.verdict = savedVerdict;
  if (field.value === note) field.value = "";
  scope.querySelector(".verdict").replaceChildren(history.querySelector(".badge").cloneNode(true));
  if (note.trim()) scope.querySelector(".latest-note")?.replaceChildren(note.trim());
  scope.querySelector(".history")?.replaceWith(history);
  showMessage(verdict ? `Saved as ${savedVerdict}.` : "Note saved.");
  if (verdict && getElement("ranking")) refreshRanking().catch(showError);
}

// Waits for the new ranking, and replaces the list unless a note is being written. The focus stays on its node.
async function refreshRanking() {
  getElement("ranking").dataset.stale = "";
  while (!JSON.parse(await fetchText(getElement("ranking").dataset.statusUrl)).is_current);
  const ranking = parseHtml(await fetchText(location.href)).querySelector("#ranking");
  if (hasUnsavedNote() || document.activeElement.matches("textarea")) return void setTimeout(refreshRanking, 1000);
  const focusedRow = document.activeElement.closest("tbody tr");
  const body = ranking.querySelector("tbody");
  // A node that has left the list stays while it has the focus, so that the next key cannot act on an unread node.
  const newRow = [...body.rows].find((row) => row.dataset.url === focusedRow?.dataset.url);
  if (focusedRow && !newRow) body.prepend(focusedRow);
  getElement("ranking").replaceWith(ranking);
  initialiseLists(ranking);
  (newRow ?? focusedRow)?.focus();
  if ("stale" in ranking.dataset) await refreshRanking();
}

const hasUnsavedNote = () => [...document.querySelectorAll("textarea")].some((field) => field.value.trim());

function leaveField(field) {
  field.blur();
  field.closest("tbody tr")?.focus();
}

// Returns the control for `key`: in the focused row, or else in the page's verdict form, or else outside any form.
function findControl(key) {
  const selector = `[data-key="${CSS.escape(key)}"]`;
  const scope = document.activeElement.closest("[data-verdict-scope]") ?? document.querySelector("[data-default-scope]");
  const pageControls = [...document.querySelectorAll(selector)].filter((control) => !control.closest(".verdict-form"));
  return scope?.querySelector(selector) ?? pageControls[0];
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const target = event.target;
  if (target.matches("input, select, textarea")) {
    const isSave = target.matches("textarea") && event.key === "Enter" && !event.shiftKey;
    if (isSave) target.form.requestSubmit();
    if (isSave || event.key === "Escape") {
      event.preventDefault();
      leaveField(target);
    }
    return;
  }
  const control = findControl(event.key);
  const step = { j: 1, k: -1 }[event.key];
  if (!control && !step) return;
  event.preventDefault();
  if (control?.matches("input, textarea")) control.focus();
  else if (control?.matches("a")) pendingSave.then(() => control.click());
  else if (control) event.repeat || !control.checkVisibility() || control.click();
  else if (!document.querySelector("[data-key=u]")) moveRowFocus?.(step);
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches(".verdict-form")) return;
  event.preventDefault();
  const verdict = event.submitter?.value ?? "";
  form.closest("tbody tr")?.focus();
  pendingSave = pendingSave
    .then(() => saveVerdict(form, verdict))
    .catch((error) => showMessage(`Not saved. ${error.message}`, true));
});

document.addEventListener("change", (event) => event.target.matches(".filters select") && event.target.form.submit());
addEventListener("beforeunload", (event) => hasUnsavedNote() && event.preventDefault());
// A page that the browser restores from its back/forward cache may show outdated verdicts.
addEventListener("pageshow", (event) => event.persisted && location.reload());

initialiseLists(document);
initialiseDiagrams(document);
document.querySelector("tr:target")?.focus();
if (document.querySelector("[data-stale]")) refreshRanking().catch(showError);
