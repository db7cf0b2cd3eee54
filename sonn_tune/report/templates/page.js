const axis = {
  automargin: true,
  gridcolor: "rgba(97, 110, 124, 0.14)",
  title: { font: { size: 12 }, standoff: 10 },
  zeroline: false,
};
const template = {
  layout: {
    // On a touch screen, dragging must scroll the page.
    dragmode: matchMedia("(pointer: coarse), (max-width: 600px)").matches ? false : "zoom",
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#3e4c59" },
    hoverlabel: { namelength: -1 },
    hovermode: "closest",
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
    margin: { l: 10, r: 22, t: 8, b: 10 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    xaxis: axis,
    yaxis: { ...axis, ticklabelstandoff: 6 },
  },
};
const config = { responsive: true, displayModeBar: false, showAxisDragHandles: false };
const charts = document.querySelectorAll(".chart");
const collapsedDetails = document.querySelectorAll("details:not([open])");

// Charts have a fixed width in pixels, so they are redrawn at the width of the printed page.
function setPrintLayout(isPrinting) {
  document.body.classList.toggle("print", isPrinting);
  for (const details of collapsedDetails) details.open = isPrinting;
  for (const chart of charts) {
    Plotly.relayout(chart, { width: isPrinting ? chart.clientWidth : null, autosize: !isPrinting });
  }
}
// While a heat map's image loads, Chromium returns to screen media and then counts the pages.
let isPrintPending = false;
addEventListener("beforeprint", () => setPrintLayout((isPrintPending = true)));
addEventListener("afterprint", () => setPrintLayout((isPrintPending = false)));
matchMedia("print").addEventListener("change", (media) => {
  setPrintLayout(isPrintPending || media.matches);
});

// navigator.clipboard is undefined on a page that is served over plain HTTP.
for (const button of document.querySelectorAll("button[data-text]")) {
  button.onclick = () => {
    const field = Object.assign(document.createElement("textarea"), { value: button.dataset.text });
    button.after(field);
    field.select();
    button.textContent = document.execCommand("copy") ? "Copied" : "Cannot copy";
    field.remove();
  };
}

(async () => {
  for (const chart of charts) {
    await Plotly.newPlot(chart, chart.figure.data, { ...chart.figure.layout, template }, config);
  }
  document.body.classList.add("drawn");
})();
