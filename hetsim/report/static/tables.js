// Unfolds and sorts tables.

const PREFIXES = { n: 1e-9, µ: 1e-6, m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12 };

/** The number in a cell such as "1,200", "3.5 ms" or "2 GB". One without a number sorts last. */
function amountIn(cell) {
  const [, digits, prefix] = cell.textContent.match(/(\d[\d,.]*)(?: ([nµmkMGT])[sB])?/) ?? [];
  return digits ? Number(digits.replaceAll(",", "")) * (PREFIXES[prefix] ?? 1) : -1;
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const isNumber = heading.classList.contains("number");
  const descending = heading.ariaSort ? heading.ariaSort === "ascending" : isNumber;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = descending ? "descending" : "ascending";
  const cell = (row) => row.cells[heading.cellIndex];
  const order = isNumber
    ? (a, b) => amountIn(cell(a)) - amountIn(cell(b))
    : (a, b) => cell(a).textContent.localeCompare(cell(b).textContent, "en", { numeric: true });
  const shown = body.querySelectorAll("tr:not(.folded)").length;
  const rows = [...body.rows].sort((a, b) => (descending ? order(b, a) : order(a, b)));
  rows.forEach((row, n) => row.classList.toggle("folded", n >= shown));
  body.append(...rows);
}

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}

for (const button of document.querySelectorAll("button.more")) {
  button.addEventListener("click", () => {
    for (const row of button.parentElement.querySelectorAll("tr.folded")) row.classList.remove("folded");
    button.parentElement.querySelector(".scroll").focus({ preventScroll: true });
    button.remove();
  });
}
