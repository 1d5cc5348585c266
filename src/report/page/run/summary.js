// The statistics of the whole run, which filters do not affect.

const run = read('run');

function showMean() {
  const { mean, interval } = run;
  $('mean').textContent = mean?.toFixed(3) ?? 'none';
  if (!interval) return;
  const [low, high] = interval;
  $('interval-text').textContent = `95% interval ${low.toFixed(3)} to ${high.toFixed(3)}`;
  $('mean').after(intervalBar(mean, interval, [Math.min(0, low), Math.max(1, high)]));
}

function summaryTable({ title, rows: [columns, ...rows] }) {
  const line = (tag) => (cells) => element('tr', {}, ...cells.map((cell) => element(tag, {}, cell)));
  const body = element('tbody');
  const table = element('table', {}, element('thead', {}, line('th')(columns)), body);
  const scroller = element('div', { className: 'scrolls' }, table);
  fillLazily(body, rows, line('td'), 100);
  return element('section', { className: 'card' }, element('h2', {}, title), scroller);
}

function showSummary() {
  const started = run.started && new Date(run.started).toLocaleString([], { dateStyle: 'medium', timeStyle: 'short' });
  const about = [...run.models, ...run.agents, run.dataset, counted(tasks.length, 'task'), started];
  $('name').textContent = run.name;
  $('about').textContent = about.filter(Boolean).join(' · ');
  $('gap').textContent = `These are not all of the results: ${run.gap}.`;
  $('gap').hidden = !run.gap;
  showMean();
  showFacts($('facts'), run.facts.slice(1));
  $('tables').append(...run.tables.map(summaryTable));
  $('settings').textContent = JSON.stringify(run.settings, null, 2);
}

