// The matrix's features, by group. Each is read from the fields of a case's line.

const spatialAxes = (f) => (isConvolution(f) ? f.x.split("x").length - 2 : 0);

function paddingOf(f) {
  if (!isConvolution(f)) return [];
  const pad = f.pad ?? "none";
  const explicit = pad.includes("-") ? "negative" : pad.includes(":") ? "asymmetric" : "symmetric";
  return [/^[a-z]/.test(pad) ? pad : explicit, f.pad_mode];
}

const FEATURES = {
  Operator: (f) => [f.op],
  Dtype: (f) => [f.w_dtype || f.bias_dtype ? "mixed" : (f.dtype ?? "float32")],
  "Spatial axes": (f) => [spatialAxes(f) > 0 && `${spatialAxes(f)}-D`],
  Padding: paddingOf,
  Arguments: (f) =>
    ["stride", "dilation", "groups", "bias", "output_pad"].filter((key) => key in f),
  Pass: (f) => [f.grad ? "with gradients" : "forward only"],
  Layout: (f) => {
    const layouts = new Set([f.layout, f.w_layout, f.dy_layout].filter(Boolean));
    return layouts.size ? [...layouts] : ["contiguous"];
  },
  Data: (f) => [f.data ?? "exact"],
};

/** Cases share few distinct lists of features, so each list is kept once. */
const featureLists = new Map();
const featureCache = new Array(data.lines.length);

/** Names such as "Padding: same". */
function featuresOf(index) {
  if (!featureCache[index]) {
    const fields = fieldsOf(data.lines[index]);
    const names = Object.entries(FEATURES).flatMap(([group, read]) =>
      read(fields).filter(Boolean).map((name) => `${group}: ${name}`));
    const key = names.join();
    if (!featureLists.has(key)) featureLists.set(key, names);
    featureCache[index] = featureLists.get(key);
  }
  return featureCache[index];
}
