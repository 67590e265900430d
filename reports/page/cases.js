// The list of cases, with every backend's result beside each.

const PAGE_SIZE = 100;

/** Worst first, by the chosen backends' results, and then shortest first. */
function ranked(cases) {
  const columns = shownColumns();
  const badness = (outcome) => {
    if (!outcome) return 1000;
    const aside = state.clause && outcome.clause && outcome.clause !== state.clause;
    return KINDS.indexOf(aside ? "unchecked" : outcome.kind) * 20 + data.failures.indexOf(outcome.status) + 1;
  };
  // One number holds the whole key, since a typed array sorts far faster than a comparator.
  const keys = Float64Array.from(cases, (index) => {
    const worst = columns.reduce((low, column) => Math.min(low, badness(outcomeOf(column, index))), 1000);
    return (worst * 1024 + Math.min(data.lines[index].length, 1023)) * 2 ** 30 + index;
  });
  return keys.sort().map((key) => key % 2 ** 30);
}

const statusWords = (outcome) =>
  data.words[outcome.status] + (kindOf(outcome) === "known" ? ", known" : "")
  + (outcome.earlier ? ", earlier run" : "");

function caseRow(index) {
  const line = data.lines[index];
  const chosen = ran.find((column) => column.name === state.backend);
  const cells = ran.map((column) => {
    const outcome = outcomeOf(column, index);
    return html("td", { "data-label": column.shortName }, outcome
      ? html("a", { class: `mark ${outcome.kind}`, href: caseLink(index, column), title: outcome.convention },
        statusWords(outcome), outcome.faults.length > 1 && ` +${outcome.faults.length - 1}`)
      : html("small", {}, "not run"));
  });
  return html("tr", {},
    html("th", { scope: "row" },
      html("a", { href: caseLink(index, chosen) }, html("code", {}, line)),
      labels.has(line) && html("small", {}, labels.get(line))),
    cells);
}

function casesView() {
  const cases = ranked(matchingCases());
  const pages = Math.ceil(cases.length / PAGE_SIZE);
  const page = clamp(Math.floor(state.page) || 1, 1, pages);
  const shown = Array.from(cases.subarray((page - 1) * PAGE_SIZE, page * PAGE_SIZE));
  const pager = html("p", { class: "pager" },
    page > 1 && html("a", { href: link({ page: page - 1 }) }, "Previous"),
    html("span", {}, `Page ${number(page)} of ${number(pages)}`),
    page < pages && html("a", { href: link({ page: page + 1 }) }, "Next"));
  return {
    title: "Cases",
    lead: `${counted(cases.length, "case")}, worst first. ${data.clauses[state.clause]?.text ?? ""}`,
    body: cases.length
      ? [backendTable("cases", "Case", ran, shown.map(caseRow)), pages > 1 && pager]
      : empty("No case matches these filters."),
  };
}
