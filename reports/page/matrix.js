// Clauses and features against backends.

const CELL_KINDS = {
  passed: "passed", known: "known", unexpected: "unexpected", unsupported: "unsupported",
  unchecked: "not checked", elsewhere: "broke another clause",
};

/** For each name that `namesOf` gives a case: the number of results of each kind. */
function tally(column, cases, namesOf, byClause) {
  // Cases share their lists of names, so count by list first.
  const byList = new Map();
  for (const index of cases) {
    const outcome = outcomeOf(column, index);
    if (!outcome) continue;
    const names = namesOf(index);
    const outcomes = byList.get(names) ?? byList.set(names, new Map()).get(names);
    outcomes.set(outcome, (outcomes.get(outcome) ?? 0) + 1);
  }
  const cells = new Map();
  for (const [names, outcomes] of byList) {
    for (const [outcome, count] of outcomes) {
      const broken = byClause && outcome.clause;
      for (const name of broken ? new Set([...names, broken]) : names) {
        const cell = cells.get(name) ?? cells.set(name, {}).get(name);
        const kind = broken && broken !== name ? "elsewhere" : outcome.kind;
        cell[kind] = (cell[kind] ?? 0) + count;
      }
    }
  }
  return cells;
}

function matrixCell(cell, href) {
  if (!cell) return html("td", {}, html("small", {}, "not run"));
  const kinds = Object.keys(CELL_KINDS).filter((kind) => cell[kind]);
  const words = kinds.map((kind) => `${number(cell[kind])} ${CELL_KINDS[kind]}`).join(", ");
  return html("td", {}, html("a", { href, title: words, "aria-label": words },
    html("span", {}, kinds.map((kind) => html("span", { class: `mark ${kind}` }, number(cell[kind])))),
    html("span", { class: "bar" },
      kinds.map((kind) => html("i", { class: kind, style: `flex-grow: ${cell[kind]}` })))));
}

function matrixRows(cases, columns, filter, groups, groupOf, describe) {
  const byClause = filter === "clause";
  const tallies = columns.map((column) => tally(column, cases, byClause ? clausesOf : featuresOf, byClause));
  const names = [...new Set(tallies.flatMap((cells) => [...cells.keys()]))];
  names.sort(new Intl.Collator("en", { numeric: true }).compare);
  return groups.flatMap((title) => {
    const members = names.filter((name) => groupOf(name) === title);
    const heading = html("tr", { class: "group" },
      html("th", { scope: "rowgroup" }, title),
      columns.map((column) => html("td", { "aria-hidden": "true" }, column.shortName)));
    return [members.length && heading, members.map((name) => {
      const href = (backend) => link({ view: "cases", [filter]: name, backend });
      return html("tr", {},
        html("th", { scope: "row" },
          html("a", { href: href(state.backend), title: data.clauses[name]?.text }, describe(name))),
        columns.map((column, i) => matrixCell(tallies[i].get(name), href(column.name))));
    })];
  });
}

function matrixView() {
  const cases = matchingCases();
  const columns = shownColumns();
  const topicOf = (id) => `Clauses: ${data.clauses[id]?.topic ?? "Other"}`;
  const topics = [...new Set([...Object.keys(data.clauses), ""].map(topicOf))];
  const rows = [
    matrixRows(cases, columns, "feature", Object.values(FEATURE_GROUPS), (name) => name.split(": ")[0], (name) => name.split(": ")[1]),
    matrixRows(cases, columns, "clause", topics, topicOf,
      (id) => [html("span", { class: "id" }, id), " ", data.clauses[id]?.title]),
  ];
  const legend = Object.entries(CELL_KINDS).map(([kind, words]) => html("span", { class: `mark ${kind}` }, words));
  return {
    title: "Matrix",
    lead: `${counted(cases.length, "case")}, by feature and by clause of the spec. Each cell opens onto its cases.`,
    body: cases.length
      ? [html("p", { class: "legend" }, legend), backendTable("matrix", "Feature or clause", columns, rows)]
      : empty("No case matches these filters."),
  };
}
