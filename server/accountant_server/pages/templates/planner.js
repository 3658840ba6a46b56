"use strict";

const NOISES = {
  gaussian: { name: "Gaussian", colour: "#1f5fa8", shade: "rgba(31,95,168,0.13)" },
  laplace: { name: "Laplace", colour: "#d1661a", shade: "rgba(209,102,26,0.13)" },
};
const sliders = ["epsilons", "deltas", "queries"].map((id) => document.getElementById(id));
// As planning/figures.py does for the command.
const rounded = (value) =>
  value < 1e-4 || value >= 1e12
    ? Number(value.toPrecision(4)).toExponential()
    : value.toLocaleString("en", value >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 });
const exact = (value) => (value && value < 0.001 ? value.toExponential() : value.toLocaleString("en", { maximumSignificantDigits: 12 }));
const write = (id, text) => (document.getElementById(id).textContent = text);
const logAxis = (title) => ({ type: "log", dtick: 1, title: { text: title } });

function drawNoise(choice) {
  const noises = Object.entries(choice.noise);
  const reach = 1.8 * Math.max(...noises.map(([, noise]) => noise.half_width));
  draw("noise", {
    data: noises.map(([kind, noise]) => ({
      name: NOISES[kind].name,
      x: data.offsets.map((offset) => offset * noise.scale),
      y: data.densities[kind].map((density) => density / noise.scale),
      line: { color: NOISES[kind].colour },
      fill: "tozeroy",
      fillcolor: NOISES[kind].shade,
      hoverinfo: "skip",
    })),
    layout: {
      showlegend: true,
      xaxis: { range: [-reach, reach], title: { text: "Answer minus true value" } },
      yaxis: { visible: false },
    },
  });
  for (const kind in NOISES) {
    const noise = choice.noise[kind];
    write(`${kind}-error`, noise ? `± ${rounded(noise.half_width)}` : "needs δ");
    write(`${kind}-deviation`, noise ? rounded(noise.standard_deviation) : "");
    write(`${kind}-policy`, noise ? noise.policy : "");
  }
}

function drawGrowth(choices, position) {
  draw("growth", {
    data: Object.keys(choices[0].noise).map((kind) => ({
      name: NOISES[kind].name,
      x: data.queries,
      y: choices.map((choice) => choice.noise[kind].half_width),
      mode: "lines+markers",
      line: { color: NOISES[kind].colour },
      marker: { size: data.queries.map((_, index) => (index === position ? 12 : 0)), opacity: 1 },
      hovertemplate: "%{x:,} queries: ± %{y:,.4~r}",
    })),
    layout: { height: 350, showlegend: true, xaxis: logAxis("Queries"), yaxis: logAxis("95% error") },
  });
}

function drawApproved(choice, queries) {
  const { approved, counted_kind: kind, counted_deviation: deviation } = choice;
  write("counted", `${NOISES[kind].name} noise of standard deviation ${rounded(deviation)}`);
  const bars = {
    type: "bar",
    orientation: "h",
    x: approved,
    y: data.methods.map((method) => method.replace(" ", "<br>")),
    text: approved.map((count) => exact(count) + (count === data.mostQueries ? "+" : "")),
    textposition: "outside",
    cliponaxis: false,
    marker: { color: NOISES[kind].colour },
    hoverinfo: "skip",
  };
  const most = Math.max(queries, ...approved);
  const line = { color: "#566173", dash: "dot", width: 1.5 };
  draw("approved", {
    data: [bars],
    layout: {
      height: 270,
      margin: { l: 8, r: 28 + 5 * exact(most).length, t: 8, b: 8 },
      xaxis: { range: [0, 1.02 * most], title: { text: `Queries approved (dotted: ${exact(queries)})` } },
      yaxis: { autorange: "reversed", showgrid: false },
      shapes: [{ type: "line", layer: "below", x0: queries, x1: queries, yref: "paper", y0: 0, y1: 1, line }],
    },
  });
}

function update() {
  const [epsilon, delta, queries] = sliders.map((slider) => slider.valueAsNumber);
  for (const slider of sliders) {
    slider.ariaValueText = write(`${slider.id}-value`, exact(data[slider.id][slider.value]));
  }
  const choices = data.choices[delta][epsilon];
  const { policy, mechanism, reason } = choices[queries].recommendation;
  write("advice", `Recommended: the ${policy} policy with ${NOISES[mechanism].name} noise`);
  write("reason", reason);
  drawNoise(choices[queries]);
  drawGrowth(choices, queries);
  drawApproved(choices[queries], data.queries[queries]);
}

for (const slider of sliders) {
  slider.max = data[slider.id].length - 1;
  slider.value = data.start[slider.id];
  slider.addEventListener("input", update);
}
update();
