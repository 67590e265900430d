// A drawing of an operator's last two axes: the padded input, and the kernel's windows on it.

const MOST_CELLS = 28;
const FLAT_AXIS = { length: 1, first: 0, end: 1, kernel: 1, span: 1, stride: 1, dilation: 1, windows: 1 };

/** The cells from `first` to `end` are the input, or the kept output of a transposed convolution. */
const geometryOf = (result) => (result.window ?? []).map(([length, before, after, kernel, span, stride, dilation, windows]) =>
  ({ length, first: before, end: length - after, before, after, kernel, span, stride, dilation, windows }));

/** What is drawn of one axis when window `at` is chosen: a stretch of cells that starts near it. */
function stretchOf(axis, at) {
  const start = at * axis.stride;
  const whole = Math.max(axis.length, axis.span);
  const count = Math.min(whole, MOST_CELLS);
  const from = clamp(start - Math.max(Math.floor((count - axis.span) / 2), 0), 0, whole - count);
  const cells = range(count, from);
  const isMultiple = (offset, step, limit) => offset >= 0 && offset % step === 0 && offset / step < limit;
  return {
    ...axis, start, from, count,
    cells: cells.filter((cell) => cell < axis.length),
    starts: cells.filter((cell) => isMultiple(cell, axis.stride, axis.windows)),
    taps: cells.filter((cell) => isMultiple(cell - start, axis.dilation, axis.kernel)),
  };
}

function drawWindows(rows, columns, description) {
  const box = (name, x, y, width, height, inset) =>
    svg("rect", { class: name, x: x + inset, y: y + inset, width: width - 2 * inset, height: height - 2 * inset, rx: 0.12 });
  const each = (key, draw) => rows[key].map((y) => columns[key].map((x) => draw(x, y)));
  const inside = (axis, cell) => cell >= axis.first && cell < axis.end;
  const [width, height] = [columns.count + 0.2, rows.count + 0.2];
  const pixels = clamp(Math.min(760 / width, 340 / height), 18, 34);
  return svg("svg", {
    viewBox: `${columns.from - 0.1} ${rows.from - 0.1} ${width} ${height}`,
    width: width * pixels, height: height * pixels, role: "img", "aria-label": description,
  },
  each("cells", (x, y) => box(inside(columns, x) && inside(rows, y) ? "inner" : "outer", x, y, 1, 1, 0.09)),
  each("starts", (x, y) => box("other", x, y, columns.span, rows.span, 0)),
  box("current", columns.start, rows.start, columns.span, rows.span, 0),
  each("taps", (x, y) => svg("circle", { cx: x + 0.5, cy: y + 0.5, r: 0.13 })));
}

function windowsFigure(result) {
  const all = geometryOf(result);
  const drawable = all.every((axis) => Math.min(axis.stride, axis.dilation, axis.kernel, axis.length) >= 1);
  if (!all.length || !drawable) return null;
  const axes = all.slice(-2);
  const [rows, columns] = [FLAT_AXIS, ...axes].slice(-2);
  const transposed = data.transposed.includes(result.op);
  const total = rows.windows * columns.windows;
  const caption = [
    transposed ? "Solid cells are kept and dashed ones cropped." : "Solid cells are the input and dashed ones padding.",
    `Padding ${axes.map((axis) => `${axis.before}:${axis.after}`).join(", ")} (before:after).`,
    total ? `${axes.map((axis) => axis.windows).join(" × ")} window${total > 1 ? "s" : ""}; dots mark the chosen one's taps.` : "No window fits.",
    all.length > 2 && "Only the last two axes are drawn.",
    axes.some((axis) => axis.length > MOST_CELLS) && "Only the part near that window is drawn.",
  ].filter(Boolean).join(" ");

  const worst = !transposed && result.faults.find((fault) => (fault.output ?? "y") === "y")?.index;
  const initial = worst ? (axes.length > 1 ? worst.at(-2) : 0) * columns.windows + worst.at(-1) : 0;
  const [canvas, readout] = [html("div"), html("span")];
  const show = (chosen) => {
    const at = total ? [Math.floor(chosen / columns.windows), chosen % columns.windows] : [0, 0];
    canvas.replaceChildren(drawWindows(stretchOf(rows, at[0]), stretchOf(columns, at[1]), caption));
    readout.textContent = `The window of ${transposed ? "x" : "y"}[…, ${at.slice(-axes.length).join(", ")}]`
      + (worst && chosen === initial ? ", the worst element" : "");
  };
  show(initial);
  const slider = html("input", {
    type: "range", min: 0, max: total - 1, value: initial, oninput: (event) => show(Number(event.target.value)),
  });
  return [
    html("h3", {}, transposed ? "Where each input's window lands in the output" : "The padded input and the kernel's windows"),
    html("figure", { class: "windows" },
      html("figcaption", {}, caption), canvas, total > 1 && html("label", {}, slider, readout)),
  ];
}
