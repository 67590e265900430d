// How large the rounding errors are, by backend and dtype.

const SIGNIFICAND = { float32: 24, float16: 11, bfloat16: 8, float64: 53 };
const BINS = 40;

/** `place` puts a value between 0 and 1. The worst value is the last in order of `badness`. */
const RATIO_SCALE = {
  key: "ratio", title: "Error over its bound", limit: 1, ticks: [0.001, 0.01, 0.1, 1, 10, 100],
  place: (ratio) => (Math.log10(ratio) + 3) / 5,
  badness: (ratio) => ratio,
  beyond: (bin) => bin >= (BINS * 3) / 5,
};

function bitsScale(bits) {
  const low = bits > 11 ? bits - 16 : bits - 6;
  const width = bits > 11 ? 20 : 10;
  return {
    key: "bits", title: "Effective bits", limit: bits, ticks: range(6).map((i) => low + (i * width) / 5),
    place: (value) => (value - low) / width,
    badness: (value) => -value,
    beyond: () => false,
  };
}

const percent = (fraction) => `${fraction * 100}%`;

function histogram(values, scale) {
  const bins = new Array(BINS).fill(0);
  // A bin holds its upper edge, so that an error equal to its bound is within it.
  for (const value of values) bins[clamp(Math.ceil(scale.place(value) * BINS - 1e-9) - 1, 0, BINS - 1)]++;
  const tallest = Math.max(...bins);
  const upright = (value, name) => {
    const x = percent(scale.place(value));
    return svg("line", { class: name, x1: x, x2: x, y1: 0, y2: 40 });
  };
  const bars = bins.map((count, bin) => {
    const height = Math.max(33 * Math.sqrt(count / tallest), 2);
    return count && svg("rect", {
      class: scale.beyond(bin) && "beyond", x: percent(bin / BINS), width: percent(0.85 / BINS), y: 40 - height, height,
    }, svg("title", {}, counted(count, "check")));
  });
  return svg("svg", { role: "img", "aria-label": `${scale.title}: ${counted(values.length, "check")}` },
    scale.ticks.map((tick) => upright(tick)), svg("line", { x1: 0, x2: "100%", y1: 40, y2: 40 }),
    bars, upright(scale.limit, "limit"));
}

function plotRow(column, cases, scale) {
  const valueOf = (index) => column[scale.key][column.rowOf[index]];
  const measured = cases.filter((index) => Number.isFinite(valueOf(index)));
  if (!measured.length) return null;
  const values = Float64Array.from(measured, valueOf).sort();
  const worst = measured.reduce((a, b) => (scale.badness(valueOf(b)) > scale.badness(valueOf(a)) ? b : a));
  return html("div", {},
    html("span", {}, column.shortName),
    histogram(values, scale),
    html("span", { class: "figures" }, `median ${brief(values[values.length >> 1])}`,
      html("a", { href: caseLink(worst, column) }, `worst ${brief(valueOf(worst))}`)));
}

function plot(cases, scale) {
  const rows = shownColumns().map((column) => plotRow(column, cases, scale)).filter(Boolean);
  const ticks = scale.ticks.map((tick) => svg("text", { x: percent(scale.place(tick)), y: 15 }, String(tick)));
  return rows.length && html("figure", { class: "card plot" }, html("figcaption", {}, scale.title), rows,
    html("div", {}, html("span"), svg("svg", { class: "axis", "aria-hidden": "true" }, ticks)));
}

function accuracyView() {
  // With mixed dtypes there is no one precision to compare with.
  const cases = matchingCases().filter((index) => !featuresOf(index).includes("Dtype: mixed"));
  const sections = Object.entries(SIGNIFICAND).map(([dtype, bits]) => {
    const own = cases.filter((index) => factsOf(index).dtype === dtype);
    const plots = [plot(own, RATIO_SCALE), plot(own, bitsScale(bits))].filter(Boolean);
    return plots.length && [
      html("h2", {}, dtype, html("small", {}, `${bits} significant bits`)), html("div", { class: "plots" }, plots),
    ];
  }).filter(Boolean);
  const hint = "Bar heights grow with the square root of the number of checks, and the end bars hold all that lie beyond. "
    + "A check past its bound can still pass where the spec allows for the cause, such as flushed subnormals.";
  return {
    title: "Accuracy",
    lead: "Checks on inexact data. An error over its bound above 1 is more than rounding explains. "
      + "Effective bits is the precision that would give the error seen; the dashed line is the dtype's own.",
    body: sections.length ? [sections, html("p", { class: "hint" }, hint)] : empty("No check on inexact data matches these filters."),
  };
}
