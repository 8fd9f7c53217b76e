// Builds the tables: plain ones, long ones that grow as they are scrolled, and grids of coloured cells.

const ROWS_PER_PAGE = 100;

const tableCell = (content, classes) => html("td", { class: classes }, content);

// Returns a table of headings and rows, where a row is a list of cells.
function plainTable(headings, rows) {
  const headingRow = html("tr", {}, headings.map((heading) => html("th", {}, heading)));
  return html("table", { class: "list" }, headingRow, rows.map((cells) => html("tr", {}, cells)));
}

// Returns a table with a row for each [name, value].
function factTable(facts) {
  const rows = facts.map(([name, value]) => html("tr", {}, html("th", { scope: "row" }, name), tableCell(value, "text")));
  return html("table", { class: "list narrow" }, rows);
}

// Adds the first page of items to `container`, and returns the button that adds the next page.
// Scrolling near the button does that too. Only the rows that were reached exist, which keeps a large page quick.
function fillByPages(container, items, elementOf) {
  let shownCount = 0;
  const moreButton = html("button", { class: "plain-button more", onclick: addPage });
  const observer = new IntersectionObserver(
    (entries) => {
      if (entries.at(-1).isIntersecting) addPage();
    },
    { rootMargin: "300px" },
  );

  function addPage() {
    container.append(...items.slice(shownCount, shownCount + ROWS_PER_PAGE).map(elementOf));
    shownCount += ROWS_PER_PAGE;
    moreButton.hidden = shownCount >= items.length;
    moreButton.textContent = `Show more (${formatCount(items.length - shownCount)} left)`;
    if (moreButton.hidden) observer.disconnect();
  }

  observer.observe(moreButton);
  addPage();
  return moreButton;
}

// Returns a table with a button in each row, or several. The Tab key stops in it once, and the arrow keys move within it.
function grid(label, headings, items, rowOf, classes = "grid") {
  if (items.length === 0) return html("p", { class: "muted" }, "Nothing matches.");
  const body = html("tbody");
  const moreButton = fillByPages(body, items, rowOf);
  keepOneTabStop(body);
  body.addEventListener("keydown", (event) => moveFocusInGrid(event, body, moreButton));
  const head = html("thead", {}, html("tr", {}, headings.map((heading) => html("th", { scope: "col" }, heading))));
  return html("div", { class: "wide" }, html("table", { class: classes, "aria-label": label }, head, body), moreButton);
}

// Lets the Tab key reach one button of a grid: the first, and later the one that last had the focus.
function keepOneTabStop(body) {
  let tabStop = body.querySelector("button");
  tabStop.tabIndex = 0;
  body.addEventListener("focusin", (event) => {
    tabStop.tabIndex = -1;
    tabStop = event.target;
    tabStop.tabIndex = 0;
  });
}

const ARROW_STEPS = {
  ArrowLeft: { rows: 0, columns: -1 },
  ArrowRight: { rows: 0, columns: 1 },
  ArrowUp: { rows: -1, columns: 0 },
  ArrowDown: { rows: 1, columns: 0 },
};

// Moves the focus to the nearest button in the direction of an arrow key.
// A row may have no button in some columns, so a step up or down can also change the column.
function moveFocusInGrid(event, body, moreButton) {
  const step = ARROW_STEPS[event.key];
  if (!step) return;
  event.preventDefault();
  const startCell = event.target.closest("td");
  const rowIndex = startCell.parentNode.sectionRowIndex;
  const isNearLastRow = rowIndex + 2 >= body.rows.length;
  if (isNearLastRow && !moreButton.hidden) moreButton.click();

  const row = body.rows[rowIndex + step.rows];
  if (!row) return;
  const columnOffset = (button) => button.closest("td").cellIndex - startCell.cellIndex;
  let buttons = [...row.querySelectorAll("button")];
  if (step.columns !== 0) buttons = buttons.filter((button) => Math.sign(columnOffset(button)) === step.columns);
  buttons.sort((a, b) => Math.abs(columnOffset(a)) - Math.abs(columnOffset(b)));
  buttons[0]?.focus();
}
