// Draws each chart from the JSON inside it, and again when its section's switches or ticks change.
"use strict";
const colours = JSON.parse(document.body.dataset.colours);
// Plotly reads a few HTML tags in any label.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function traces(series, _, all) {
  const { x, y, low, high, style } = series;
  const color = series.rank < 0 ? "#5d6878" : colours[(series.colour ?? series.rank) % colours.length];
  const shape = style === "steps" ? "hv" : "linear";
  const edge = { x, mode: "lines", line: { width: 0, shape }, hoverinfo: "skip" };
  const band = [{ ...edge, y: low }, { ...edge, y: high, fill: "tonexty", fillcolor: color + (all.length > 4 ? "10" : "26") }];
  const line = {
    x, y,
    name: plain(series.name),
    mode: style === "dots" || x.length === 1 ? "markers" : "lines",
    line: { color, shape, width: 2, dash: style === "dashed" ? "dash" : "solid" },
    marker: { color, size: 7, opacity: 0.6 },
    hovertemplate: "%{fullData.name}<br>%{y:.4~g} at %{x}<extra></extra>",
  };
  const thin = { x, mode: line.mode, line: { ...line.line, width: 1 }, marker: { color, size: 4 }, opacity: 0.35, hoverinfo: "skip" };
  const seeds = series.seeds.map((own) => ({ ...thin, y: own }));
  return [...(low.some((value) => value !== null) ? band : []), ...seeds, line];
}

function layout(chart) {
  const axis = (text) => ({ title: { text: plain(text), standoff: 8 }, gridcolor: "#eef1f5", zeroline: false, automargin: true });
  const xaxis = { ...axis(chart.x_label), type: chart.log_x ? "log" : "linear" };
  if (chart.log_x) Object.assign(xaxis, { dtick: 1, tickformat: "~g" });
  if (chart.ticks.length) Object.assign(xaxis, { tickvals: [...chart.ticks.keys()], ticktext: chart.ticks.map(plain) });
  const yaxis = axis(chart.y_label);
  if (chart.y_ticks.length) {
    const range = [-0.4, chart.y_ticks.length - 0.6];
    Object.assign(yaxis, { tickvals: [...chart.y_ticks.keys()], ticktext: chart.y_ticks.map(plain), range });
  }
  return {
    xaxis,
    yaxis,
    font: { family: "system-ui, sans-serif", color: "#5d6878" },
    margin: { t: 16, r: 10, b: 10, l: 10 },
    showlegend: false,
    // On a touch screen, dragging should scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
}

for (const element of document.querySelectorAll(".chart")) {
  const views = JSON.parse(element.firstChild.textContent);
  const section = element.closest("section");
  const values = (selector) => [...section.querySelectorAll(selector)].map((each) => each.value);
  const draw = () => {
    // Inside closed details a chart has no width yet.
    if (element.closest("details:not([open])")) return;
    const chart = views[""] ?? views[values("[aria-pressed=true]").join("-")];
    const ticked = (series) => element.matches(".small") || values(":checked").includes(`${series.rank}`);
    // Bands and seeds have no name, and go beneath all the lines.
    const data = chart.series.filter(ticked).flatMap(traces).sort((a, b) => ("name" in a) - ("name" in b));
    Plotly.react(element, data, layout(chart), { responsive: true, displayModeBar: false });
  };
  section.addEventListener("change", draw);
  element.closest("details")?.addEventListener("toggle", draw);
  draw();
}

for (const button of document.querySelectorAll("nav button")) {
  button.addEventListener("click", () => {
    for (const each of button.parentNode.children) each.setAttribute("aria-pressed", each === button);
    button.dispatchEvent(new Event("change", { bubbles: true }));
  });
}

for (const image of document.querySelectorAll("figure img")) {
  const toggle = () => image.parentNode.classList.toggle("large");
  image.addEventListener("click", toggle);
  image.addEventListener("keydown", (event) => event.key === "Enter" && toggle());
}
