// Expected, actual and error, around a wrong output's worst element.

/** What is stored as text: "nan", "inf" or "-inf". */
const asNumber = (value) => (typeof value === "string" ? Number(value.replace("inf", "Infinity")) : value);

function difference(actual, expected) {
  const error = actual === expected ? 0 : asNumber(actual) - asNumber(expected);
  return Number.isFinite(error) ? error : String(error).replace("Infinity", "inf").toLowerCase();
}

const largest = (values) => Math.max(0, ...values.flat().filter(Number.isFinite).map(Math.abs));

function heatMap(title, values, scale, { origin, wrong }) {
  const [top, left] = [undefined, undefined, ...origin].slice(-2);
  const cell = (value, isWrong) => {
    const strength = typeof value === "string" ? 1 : Math.min(Math.abs(value) / (scale || 1), 1);
    const hue = asNumber(value) < 0 ? "--low" : "--high";
    return html("td", {
      class: isWrong ? "wrong" : "",
      title: isWrong ? `${value} (wrong)` : String(value),
      style: `background: color-mix(in srgb, var(${hue}) ${Math.round(strength * 85)}%, var(--sunk))`,
    }, brief(value));
  };
  const index = (start, i) => (start === undefined ? "" : String(start + i));
  return html("figure", {}, html("figcaption", {}, title),
    html("div", { class: "scroll" }, html("table", { class: "heat" },
      html("tr", {}, html("th"), values[0].map((_, j) => html("th", { scope: "col" }, index(left, j)))),
      values.map((row, i) => html("tr", {},
        html("th", { scope: "row" }, index(top, i)), row.map((value, j) => cell(value, wrong[i][j])))))));
}

function heatMaps({ evidence, output }) {
  const { expected, actual, origin } = evidence;
  const errors = actual.map((row, i) => row.map((value, j) => difference(value, expected[i][j])));
  // One scale for both, which junk in the actual values must not wash out.
  const scale = clamp(largest(actual), largest(expected), 4 * largest(expected) || Infinity);
  const axes = origin.map((start, axis) => (axis < origin.length - 2 ? start : ":"));
  return [
    html("h3", {}, `Around the worst element, in ${output.split(" ")[0]}[${axes.join(", ")}]`),
    html("div", { class: "heats" },
      heatMap("Expected", expected, scale, evidence),
      heatMap("Actual", actual, scale, evidence),
      heatMap("Error: actual − expected", errors, largest(errors), evidence)),
    html("p", { class: "hint" }, "Outlined elements are outside their bounds. Point at one for its full value."),
  ];
}
