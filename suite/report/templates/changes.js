// Builds the Changes view, with a section for the baseline and one for the earlier run, whichever the report has.

function changesView() {
  // A section with bad news comes first, so that the view opens on what the heading speaks of.
  const hasBadNews = (comparison) => comparison.groups.some((group) => group.isWorse);
  const comparisons = [...data.comparisons.filter(hasBadNews), ...data.comparisons.filter((other) => !hasBadNews(other))];
  const content = comparisons.map(({ title, summary, versions, groups }) => [
    html("h2", {}, title),
    html("p", {}, summary),
    versions.length > 0 && html("p", { class: "mono" }, versions.join(", ")),
    groups.length > 0 ? groups.map(changeGroup) : explanation("No result changed."),
  ]);
  return { content };
}

// Lists the pairs with one kind of change. Regressions and fixes start unfolded.
function changeGroup({ name, isWorse, items }) {
  const listItems = items.map(([indexOrId, text]) =>
    (typeof indexOrId === "number" ? { pair: pairs[indexOrId], text } : { id: indexOrId, text }));
  return html("details", { open: isWorse || name === "fixed" },
    html("summary", { class: isWorse ? "worse" : null }, `${name} (${formatCount(items.length)})`),
    pairList(listItems));
}
