// The view and its filters live in the URL's fragment, and nowhere else.

const CONTROLS = ["q", "backend", "op", "dtype", "status", "disagree"];
/** Filters that are set by following a link. */
const DRILLS = ["clause", "feature", "finding"];

const readState = () => ({ view: "overview", ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });
let state = readState();

/** A link to this view with some changes. The filters carry over. */
function link(changes) {
  const kept = Object.fromEntries(["view", ...CONTROLS, ...DRILLS].map((key) => [key, state[key]]));
  return "#" + new URLSearchParams(Object.entries({ ...kept, ...changes }).filter(([, value]) => value));
}

const caseLink = (index, column) => link({ view: "case", case: data.lines[index], on: column?.name });
const shownColumns = () => ran.filter((column) => !state.backend || column.name === state.backend);
const isFiltered = () => [...CONTROLS, ...DRILLS].some((key) => state[key]);

const hasStatus = (outcome, status) =>
  status === outcome.kind || status === outcome.status || (status === "earlier" && outcome.earlier)
  || outcome.faults.some((fault) => fault.status === status);

/** A test of one check against the filters that depend on its result. */
function checkFilter() {
  const { status, finding, clause } = state;
  const words = (state.q ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  return (column, index) => {
    const outcome = outcomeOf(column, index);
    return Boolean(outcome)
      && (!status || hasStatus(outcome, status))
      && (!finding || finding === data.findings[outcome.finding]?.key)
      && (!clause || outcome.faults.some((fault) => fault.clause === clause) || clausesOf(index).includes(clause))
      && words.every((word) => mentions(column, index, outcome, word));
  };
}

function mentions(column, index, outcome, word) {
  const lower = (...texts) => texts.join("\n").toLowerCase();
  const finding = data.findings[outcome.finding];
  outcome.text ??= lower(column.name, outcome.convention, outcome.message, finding?.title, finding?.needs,
    [outcome, ...outcome.faults].map(({ status, known, error }) => [status, data.words[status], known, error]));
  const line = data.lines[index];
  if (line.includes(word) || outcome.text.includes(word)) return true;
  const detail = column.details[column.rowOf[index]];
  return Boolean(detail || labels.size)
    && lower(detail?.faults.map((fault) => [fault.message, fault.explanation]), labels.get(line)).includes(word);
}

/** The cases on which at least one of the chosen backends meets the filters. */
function matchingCases() {
  const { op, dtype, feature, disagree } = state;
  const columns = shownColumns();
  const meets = checkFilter();
  const found = [];
  data.lines.forEach((_, index) => {
    if ((!op || factsOf(index).op === op)
      && (!dtype || factsOf(index).dtype === dtype)
      && columns.some((column) => meets(column, index))
      && (!feature || featuresOf(index).includes(feature))
      && (!disagree || disagreeOn(index))) found.push(index);
  });
  return found;
}
