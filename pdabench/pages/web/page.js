// Sorts and filters the tables, draws each chart as it comes into view, and opens a run's view.
"use strict";

const darkTheme = matchMedia("(prefers-color-scheme: dark)");
const ON_DARK = { "#0072B2": "#3D9BE0", "#D55E00": "#F0853A", "#009E73": "#2FC39A",
                  "#56B4E9": "#B5E2FA", "#000000": "#FFFFFF", "#666666": "#A5AEB8" };
const themed = (colour) => (darkTheme.matches && ON_DARK[colour]) || colour;

function draw(plot) {
  const recolour = (key, value) => (key.endsWith("color") ? themed(value) : value);
  const { data, layout } = JSON.parse(plot.dataset.plot, recolour);
  const style = getComputedStyle(document.body);
  // Fixed ranges leave a swipe to scroll the page.
  const axis = { gridcolor: style.getPropertyValue("--rule"), zeroline: false, automargin: true,
                 fixedrange: true, title: { standoff: 6 } };
  const template = { layout: {
    font: { family: style.fontFamily, size: 12, color: style.color },
    paper_bgcolor: "transparent", plot_bgcolor: "transparent", xaxis: axis, yaxis: axis,
    margin: { l: 8, r: 12, t: 8, b: 8 }, showlegend: false, hovermode: "closest", dragmode: false,
    hoverlabel: { namelength: -1 }, annotationdefaults: { showarrow: false },
  } };
  plot.style.height = `${layout.height}px`;
  Plotly.newPlot(plot, data, { ...layout, template }, { displayModeBar: false, responsive: true });
}

const nearTheScreen = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearTheScreen.unobserve(target);
    draw(target);
  }
}, { rootMargin: "600px" });

function prepareCharts(root) {
  for (const swatch of root.querySelectorAll(".swatch")) swatch.style.color = themed(swatch.dataset.colour);
  for (const plot of root.querySelectorAll(".plot")) {
    plot.style.height = `${JSON.parse(plot.dataset.plot).layout.height}px`;
    nearTheScreen.observe(plot);
  }
}

function sortBy(header) {
  const body = header.closest("table").tBodies[0];
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of header.parentNode.cells) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const order = new Intl.Collator("en", { numeric: true }).compare;
  const number = (text) => parseFloat(text.replaceAll(",", ""));
  const compare = header.classList.contains("number") ? (a, b) => number(a) - number(b) || 0 : order;
  const rows = [...body.rows].map((row) => [row.cells[header.cellIndex].textContent, row]);
  // Empty cells go last in both directions.
  rows.sort(([a], [b]) => (a && b ? sign * compare(a, b) : !a - !b));
  body.append(...rows.map(([, row]) => row));
}

// A row must have every word. One like lr=0.01 must match whole, or it would find lr=0.015 too.
function filterBy(input) {
  const box = input.closest(".table");
  const words = input.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
  const rows = [...box.querySelector("tbody").rows];
  const names = [...box.querySelectorAll("th")].map((header) => header.textContent);
  for (const row of rows) {
    const cells = [...row.cells].map((cell, i) => `${cell.textContent} ${names[i]}=${cell.textContent}`);
    const own = `${cells.join(" ")} ${row.dataset.keywords ?? ""}`.toLowerCase().split(/[\s,()]+/);
    const values = own.map((word) => word.slice(word.indexOf("=") + 1)).join(" ");
    const has = (word) => /.=./.test(word)
      ? own.some((mine) => mine === word || mine.endsWith(`.${word}`))
      : word.endsWith("=") || values.includes(word) || row.textContent.toLowerCase().includes(word);
    row.hidden = !words.every(has);
  }
  box.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} rows`;
}

const dialog = document.getElementById("view");
const packedView = () => document.querySelector(`template[data-view="${CSS.escape(location.hash.slice(1))}"]`);

async function showView() {
  const packed = packedView()?.dataset.packed;
  if (!packed) return dialog.close();
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const content = dialog.lastElementChild;
  for (const plot of content.querySelectorAll(".plot")) Plotly.purge(plot);
  // Jinja escaped the view's text before it was packed.
  content.innerHTML = await new Response(stream).text();
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
  prepareCharts(content);
}

dialog.addEventListener("close", () => {
  if (packedView() && !dialog.open) history.replaceState(null, "", location.href.split("#")[0]);
});
document.addEventListener("click", ({ target }) => {
  if (target.matches("th button")) sortBy(target.parentNode);
});
document.addEventListener("input", ({ target }) => filterBy(target));
addEventListener("hashchange", showView);
darkTheme.addEventListener("change", () => prepareCharts(document));
prepareCharts(document);
showView();
