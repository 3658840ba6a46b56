"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const drawn = new Map();

function draw(id, figure) {
  const element = document.getElementById(id);
  const axis = { fixedrange: true, automargin: true, zeroline: false, gridcolor: "#e6eaf0" };
  const layout = {
    height: 270,
    margin: { l: 8, r: 12, t: 30, b: 8 }, // the top holds the legend, also while printing
    font: { family: getComputedStyle(element).fontFamily, size: 12, color: "#3c4657" },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
    dragmode: false, // so that a finger on a chart scrolls the page
    ...figure.layout,
    xaxis: { ...axis, ...figure.layout.xaxis },
    yaxis: { ...axis, ticklabelstandoff: 6, ...figure.layout.yaxis },
    width: element.clientWidth,
  };
  drawn.set(id, figure);
  Plotly.react(element, figure.data, layout, { displayModeBar: false });
}

function redraw() {
  drawn.forEach((figure, id) => draw(id, figure));
}

function setPrinting(isPrinting) {
  document.documentElement.classList.toggle("printing", isPrinting);
  redraw();
}

addEventListener("resize", redraw);
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
