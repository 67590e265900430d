// One case, or one finding, in full.

const shellQuoted = (text) => `'${text.replaceAll("'", `'"'"'`)}'`;
const findingLink = (finding) => link({ view: "finding", finding: finding.key });
const badge = (result) => html("span", { class: `badge ${kindOf(result)}` }, statusWords(result));

function noteOn(result) {
  return [
    result.message || (result.error && `raised ${result.error}`),
    result.convention,
    result.composed && "composed of more than one call",
  ].filter(Boolean).join("; ");
}

function factsOn(result, column, finding) {
  const clause = data.clauses[result.clause];
  const deviation = result.known && column.deviations[result.known];
  const upstream = /^https?:\/\//.test(deviation?.link) && html("a", { href: deviation.link, rel: "noreferrer" }, deviation.link);
  const facts = {
    Clause: clause && [html("b", {}, `${clauseName(result.clause)}. `), clause.text, html("small", {}, clause.source)],
    [result.status === "unsupported" ? "Reason" : "Seen"]: noteOn(result),
    Diagnosis: result.explanation,
    Accuracy: [
      Number.isFinite(result.ratio) && `the worst error is ${brief(result.ratio)} × its bound`,
      Number.isFinite(result.bits) && `${result.bits} effective bits`,
    ].filter(Boolean).join("; "),
    Intermittent: result.intermittent && `Alone in a fresh worker: ${data.words[result.retry]?.toLowerCase()}`,
    Known: deviation && [deviation.reason, html("small", {}, `${deviation.kind} · ${result.known} `, upstream)],
    Needs: finding?.needs?.join(", "),
    Finding: finding && state.view !== "finding"
      && html("a", { href: findingLink(finding) }, `${counted(finding.cases, "check")} with this cause`),
    Omitted: isFailure(result) && (!result.message || (result.status === "wrong_value" && !result.evidence))
      && "To keep this page small, its details are left out. The results files have them, as does the command below.",
  };
  return html("dl", {}, Object.entries(facts).map(([name, value]) => value && [html("dt", {}, name), html("dd", {}, value)]));
}

function reproduction(result, column, finding) {
  const command = (verb) => column.commands[verb]?.replace("LINE", () => shellQuoted(result.case));
  const borrowed = finding?.script && finding.smallest.case !== result.case;
  return [
    command("check") && [html("h3", {}, "Run it again"), copyable("the rerun command", command("check"))],
    isFailure(result) && (command("repro") || finding?.script) && html("h3", {}, "A standalone script"),
    isFailure(result) && command("repro") && copyable("the command that writes the script", command("repro")),
    borrowed && html("p", { class: "hint" },
      "That command writes this case's script. The one below is for the smallest case with the same cause, ",
      html("code", {}, finding.smallest.case), "."),
    finding?.script && copyable("the script", finding.script),
  ];
}

function panel(result, column, finding, title) {
  return html("article", { class: "card panel" },
    html("h2", {}, title, " ", badge(result)),
    factsOn(result, column, finding),
    result.evidence && heatMaps(result),
    windowsFigure(result),
    reproduction(result, column, finding));
}

function caseView() {
  const index = data.lines.indexOf(state.case);
  if (index < 0) return { title: "No such case", body: empty("These runs do not include that case.") };
  const columns = ran.filter((column) => outcomeOf(column, index));
  const badness = (column) => KINDS.indexOf(outcomeOf(column, index).kind);
  const chosen = columns.find((column) => column.name === state.on)
    ?? columns.reduce((a, b) => (badness(b) < badness(a) ? b : a));
  const result = resultOf(chosen, index);
  const finding = data.findings[result.finding];
  const rows = columns.map((column) => html("li", { "aria-current": column === chosen && "true" },
    html("a", { href: caseLink(index, column) }, column.name),
    badge(outcomeOf(column, index)),
    html("small", {}, noteOn(resultOf(column, index)).slice(0, 200))));
  return {
    back: ["Cases", link({ view: "cases" })],
    title: state.case,
    style: "line",
    lead: [labels.get(state.case), clausesOf(index).map(clauseName).join(" · ")].filter(Boolean).join(". "),
    body: [
      html("ul", { id: "results", class: "card list" }, rows),
      panel(finding?.smallest.case === result.case ? { ...finding.smallest, ...result } : result, chosen, finding, chosen.name),
    ],
  };
}

function findingView() {
  const finding = data.findings.find(({ key }) => key === state.finding);
  if (!finding) return { title: "No such finding", body: empty("These runs do not include that finding.") };
  const column = data.columns[finding.column];
  const cases = "#" + new URLSearchParams({ view: "cases", finding: finding.key });
  return {
    back: ["Findings", link({ view: "overview", finding: "" })],
    title: finding.title,
    style: "sentence",
    lead: [`${column.name} fails `, html("a", { href: cases }, counted(finding.cases, "check")), " in this way. This is the smallest case."],
    body: panel(finding.smallest, column, finding, html("code", {}, finding.smallest.case)),
  };
}
