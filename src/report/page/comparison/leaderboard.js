// The leaderboard, which filters do not affect.

const comparison = read('comparison');
// The first run is the baseline.
const runs = comparison.runs.map((run, index) => ({ ...run, index }));
const ranked = sortedBy(runs, (run) => run.rank, 1);

function twoLineCell(text, detail) {
  return element('td', {}, element('div', {}, ...text), element('small', { title: detail }, detail));
}

function showLeaderboard() {
  const ends = runs.flatMap((run) => run.interval ?? [run.mean ?? 0]);
  const scale = [Math.min(0, ...ends), Math.max(1, ...ends)];
  const columns = comparison.columns.map(({ name, cells }) => ({
    name,
    value: (run) => cells[run.index].value,
    render: (run) => twoLineCell([cells[run.index].text], cells[run.index].detail),
  }));
  const bar = ({ mean, interval }) => (mean === null ? '' : intervalBar(mean, interval ?? [mean, mean], scale));
  const name = (run) => twoLineCell([element('span', { className: 'rank' }, run.rank), run.name], run.about);
  columns.unshift({ name: 'Run', value: (run) => run.name, render: name });
  const draw = (order) => {
    const rows = order.map((run) => element('tr', {}, ...columns.map((column) => column.render(run))));
    rows.forEach((row, at) => row.children[1].after(element('td', {}, bar(order[at]))));
    $('standings').replaceChildren(...rows);
  };
  addSortableHeadings($('measures'), columns, (column, direction) => draw(sortedBy(ranked, column.value, direction)), -1);
  $('measures').children[1].after(element('th', { ariaLabel: 'Interval' }));
  draw(ranked);
}

function comparisonCard({ name, facts }) {
  const list = element('dl');
  showFacts(list, facts);
  return element('details', { className: 'card' }, element('summary', {}, `${name} against ${runs[0].name}`), list);
}

function showOverview() {
  const about = [counted(runs.length, 'run'), counted(tasks.length, 'task'), counted(episodes.length, 'episode')];
  $('name').textContent = 'Comparison';
  $('about').textContent = about.join(' · ');
  const main = document.querySelector('main');
  main.prepend(...comparison.caveats.map((caveat) => element('p', { className: 'notice' }, caveat)));
  main.append(...ranked.filter((run) => run.facts).map(comparisonCard));
  showLeaderboard();
}

