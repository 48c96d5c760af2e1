// Draws each element that has a data-chart attribute, which holds a view.Chart.

const height = 150;
const plots = new Map();
const resizes = new ResizeObserver((entries) => {
  for (const { target } of entries) plots.get(target)?.plot.setSize({ width: target.clientWidth, height });
});

const significant = (value) => Number(value.toPrecision(3));
const units = {
  percent: (value) => `${significant(value)}%`,
  seconds: (value) => (value >= 1 ? `${significant(value)}s` : `${significant(value * 1000)}ms`),
};

export function drawCharts() {
  for (const element of plots.keys()) if (!element.isConnected) discard(element);
  for (const element of document.querySelectorAll("[data-chart]")) {
    const chart = JSON.parse(element.dataset.chart);
    const data = [chart.times, ...chart.series.map((series) => series.values)];
    const drawn = plots.get(element);
    if (drawn) {
      Object.assign(drawn.chart, chart);
      drawn.plot.setData(data);
    } else {
      plots.set(element, { chart, plot: new uPlot(options(chart, element), data, element) });
      resizes.observe(element);
    }
  }
}

// A canvas cannot follow the style sheet, so a new theme needs new charts.
export function redrawCharts() {
  for (const element of plots.keys()) discard(element);
  drawCharts();
}

function discard(element) {
  plots.get(element).plot.destroy();
  plots.delete(element);
  resizes.unobserve(element);
}

// colour resolves one of the style sheet's colours for the theme in force.
function colour(name) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${name})`;
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved;
}

function options(chart, element) {
  const format = units[chart.unit];
  const [text, rule] = [colour("muted"), colour("rule")];
  const axis = { stroke: () => text, font: `11px ${getComputedStyle(element).fontFamily}`, ticks: { show: false } };
  return {
    width: element.clientWidth,
    height,
    padding: [8, 26, 0, 0],
    cursor: { y: false, drag: { x: false }, sync: { key: "run" } },
    scales: {
      x: { range: () => [chart.from, chart.to] },
      y: { range: (_plot, _least, most) => [0, chart.top === 100 ? 100 : Math.max(chart.top, most * 1.1)] },
    },
    axes: [
      { ...axis, size: 24, space: 90, grid: { show: false }, values: (_plot, times, _axis, _space, step) => times.map((time) => clock(time, step)) },
      { ...axis, size: 50, space: 28, grid: { stroke: rule, width: 1 }, values: (_plot, values) => values.map(format) },
    ],
    series: [{ value: (_plot, time) => (time == null ? "" : clock(time, 1)) }, ...chart.series.map((series) => line(chart, series, format))],
    hooks: { drawAxes: [(plot) => markSteps(plot, chart.steps, text)] },
  };
}

function line(chart, series, format) {
  const stroke = colour(series.colour);
  const filled = series.colour !== "stable" && chart.unit === "percent";
  return {
    label: series.label,
    stroke,
    fill: filled ? stroke.replace("rgb", "rgba").replace(")", ", 0.12)") : undefined,
    // Stable is drawn last and thinner, so that neither hides the other where they agree.
    width: (series.colour === "stable" ? 1.5 : 3) * (series.dashed ? 0.66 : 1),
    dash: series.dashed ? [4, 4] : undefined,
    paths: chart.stepped ? uPlot.paths.stepped({ align: 1 }) : undefined,
    points: { show: !chart.stepped, size: series.colour === "stable" ? 3 : 6, fill: stroke },
    // Away from the pointer, the legend gives the latest value.
    value: (plot, value, index, at) => {
      const shown = at == null ? plot.data[index]?.at(-1) : value;
      return shown == null ? "–" : format(shown);
    },
  };
}

function clock(time, step) {
  const parts = { hour: "2-digit", minute: "2-digit", hourCycle: "h23", second: step < 60 ? "2-digit" : undefined, weekday: step >= 6 * 3600 ? "short" : undefined };
  return new Date(time * 1000).toLocaleTimeString([], parts);
}

function markSteps(plot, times, stroke) {
  const { ctx, bbox } = plot;
  ctx.save();
  Object.assign(ctx, { strokeStyle: stroke, globalAlpha: 0.45, lineWidth: devicePixelRatio });
  ctx.setLineDash([2 * devicePixelRatio, 3 * devicePixelRatio]);
  ctx.beginPath();
  for (const time of times) {
    const x = plot.valToPos(time, "x", true);
    ctx.moveTo(x, bbox.top);
    ctx.lineTo(x, bbox.top + bbox.height);
  }
  ctx.stroke();
  ctx.restore();
}
