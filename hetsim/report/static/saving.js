// Saves a chart as it stands, with the title and the legend that the page shows beside it.

const TITLE_HEIGHT = 34; // pixels
const LEAST_SAVED_WIDTH = 700;

/** `keys` are the names and colours of a legend that the chart itself does not hold. */
function offerSaving(buttons, chart, keys = []) {
  for (const button of buttons.children) {
    button.addEventListener("click", () => save(chart, buttons.dataset.title, button.value, keys));
  }
}

function save(chart, title, format, keys) {
  if (!chart.layout) return;
  const layout = structuredClone(chart.layout);
  const width = Math.max(layout.width, LEAST_SAVED_WIDTH);
  layout.margin.t += TITLE_HEIGHT;
  layout.height += TITLE_HEIGHT;
  layout.title = { text: plain(title), font: { size: 14 }, x: 0.01, y: 1, yanchor: "top", pad: { t: 10 } };
  if (keys.length) {
    const room = 22 * Math.ceil((keys.length * (50 + Math.max(...keys.map(([name]) => textWidth(name))))) / (width - 200)) + 14;
    layout.margin.b += room;
    layout.height += room;
    layout.showlegend = true;
    layout.legend = { orientation: "h", x: 0, y: 0, yref: "container", yanchor: "bottom", maxheight: room };
  }
  const swatches = keys.map(([name, color]) => ({
    name: plain(name),
    x: [null],
    y: [null],
    mode: "markers",
    marker: { color, symbol: "square", size: 11 },
  }));
  const data = [...chart.data.map((trace) => (keys.length ? { ...trace, showlegend: false } : trace)), ...swatches];
  const filename = `${document.querySelector("h1").textContent} ${title}`.replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 120);
  const scale = format === "png" ? 2 : 1;
  return Plotly.downloadImage({ data, layout }, { format, filename, width, height: layout.height, scale });
}
