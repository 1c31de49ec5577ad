"use strict";
// Keyboard navigation in long lists, shared by the report and the web application.

// Makes `items` one tab stop, within which the arrow keys move the focus. Enter, or a click that neither selects text
// nor hits a control, calls `activate` with the item. Returns a function that moves the focus by a number of items.
function makeNavigable(container, selector, activate) {
  const getItems = () => [...container.querySelectorAll(selector)].filter((item) => !item.hidden);
  const setTabStop = (stop) => container.querySelectorAll(selector).forEach((item) => (item.tabIndex = item === stop ? 0 : -1));

  function moveFocus(step) {
    const items = getItems();
    const index = items.findIndex((item) => item.contains(document.activeElement));
    const next = index < 0 ? items.find((item) => item.tabIndex === 0) : items[index + step];
    next?.focus({ preventScroll: true });
    next?.scrollIntoView({ block: "nearest" });
  }

  container.addEventListener("focusin", (event) => event.target.closest(selector) && setTabStop(event.target.closest(selector)));
  container.addEventListener("itemschange", () => setTabStop(getItems()[0]));
  container.addEventListener("click", (event) => {
    const item = event.target.closest(selector);
    if (item && getSelection().isCollapsed && !event.target.closest("a, form, .actions")) activate(item);
  });
  container.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!event.target.matches(selector) || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) moveFocus(step);
    else activate(event.target);
  });
  setTabStop(getItems()[0]);
  return moveFocus;
}
