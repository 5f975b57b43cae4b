// Learning curves: a line for the mean of each series, in a band from its minimum to its maximum.

const formatCompactNumber = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 })
  .format;

function showCharts(figure, template, charts) {
  figure.hidden = !charts;
  if (!charts) return;
  figure.querySelector("figcaption").textContent = charts.caption;
  figure.lastElementChild.replaceChildren(...charts.plots.map((plot) => createChart(template, plot)));
}

function createChart(template, { title, frame_count: frameCount, series, notes }) {
  const chart = cloneTemplate(template);
  const svg = chart.querySelector("svg");
  const values = series.flatMap(([, , points]) => points.flatMap((point) => point.slice(1)));
  const yTicks = computeTicks(Math.min(0, ...values), Math.max(0, ...values));
  const xLabels = ["0", formatCompactNumber(frameCount / 2), `${formatCompactNumber(frameCount)} frames`];
  const formatPoint = (frame, value) =>
    `${(100 * frame) / frameCount},${(100 * (yTicks.at(-1) - value)) / (yTicks.at(-1) - yTicks[0])}`;

  chart.querySelector("h4").textContent = title;
  svg.ariaLabel = title;
  chart
    .querySelector(".y-labels")
    .append(...yTicks.toReversed().map((tick) => createElement("span", {}, formatCompactNumber(tick))));
  chart.querySelector(".x-labels").append(...xLabels.map((label) => createElement("span", {}, label)));
  appendPath(svg, "grid", yTicks.map((tick) => `M${formatPoint(0, tick)}h100`).join(""), "inherit");
  for (const [name, color, points] of series) {
    const lowerEdge = points.map(([frame, , minimum]) => formatPoint(frame, minimum));
    const upperEdge = points.map(([frame, , , maximum]) => formatPoint(frame, maximum));
    appendPath(svg, "band", `M${[...lowerEdge, ...upperEdge.reverse()].join(" ")}z`, color);
    chart
      .querySelector("ul")
      .append(
        createElement(
          "li",
          { style: `--color: ${color}` },
          name,
          createElement("b", {}, notes[name] ?? ""),
        ),
      );
  }
  for (const [, color, points] of series.toReversed()) {
    appendPath(
      svg,
      "line",
      `M${points.map(([frame, mean]) => formatPoint(frame, mean)).join(" ")}h0`,
      color,
    );
  }
  return chart;
}

function appendPath(svg, className, pathData, color) {
  const path = document.createElementNS(svg.namespaceURI, "path");
  path.setAttribute("class", className);
  path.setAttribute("d", pathData);
  path.style.color = color;
  svg.append(path);
}

/** Two to six evenly spaced round numbers that cover `minimum` to `maximum`. */
function computeTicks(minimum, maximum) {
  const range = maximum - minimum || 1;
  const magnitude = 10 ** Math.floor(Math.log10(range / 4));
  const interval = magnitude * [1, 2, 5, 10].find((factor) => 4 * factor * magnitude >= range);
  const firstMultiple = Math.floor(minimum / interval);
  const intervalCount = Math.max(Math.ceil(maximum / interval) - firstMultiple, 1);
  return Array.from({ length: intervalCount + 1 }, (_, index) => (firstMultiple + index) * interval);
}
