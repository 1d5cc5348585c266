// The grid of tasks by run.

const MAX_SAMPLES_IN_GRID = 8;
// Means are floating-point sums, which depend on their order.
const TOLERANCE = 1e-9;

for (const task of tasks) {
  task.samples = runs.map(() => []);
  for (const episode of task.episodes) task.samples[episode.run].push(episode);
  task.means = task.samples.map((samples) => average(rewardsOf(samples)));
  const means = task.means.filter((mean) => mean !== null);
  task.spread = means.length > 1 ? Math.max(...means) - Math.min(...means) : null;
}

const twoDecimals = (number) => number?.toFixed(2) ?? '';

// `shown` in the returned grid lists the visible tasks in display order.
function makeGrid(open) {
  const samplesCell = (run) => (task) => {
    const samples = task.samples[run.index];
    const cells = cellsOf(samples, open, MAX_SAMPLES_IN_GRID);
    const mean = element('span', {}, twoDecimals(task.means[run.index]));
    return element('td', {}, element('div', { className: 'cells' }, ...cells, mean));
  };
  const spreadCell = (task) => element('td', { className: 'number quiet' }, twoDecimals(task.spread));
  const spread = { name: 'Spread', className: 'number', value: (task) => task.spread, render: spreadCell };
  const columns = [
    { name: 'Task', value: (task) => task.id, render: ({ id }) => element('td', { title: id }, id) },
    ...ranked.map((run) => ({ name: run.name, value: (task) => task.means[run.index], render: samplesCell(run) })),
    ...(runs.length > 1 ? [spread] : []),
  ];
  const byId = sortedBy(tasks, (task) => task.id, 1);
  // At first, the tasks on which the runs differ most are at the top.
  let ordered = sortedBy(byId, spread.value, -1);
  const grid = { shown: [], isShown: () => true };
  grid.draw = () => {
    grid.shown = ordered.filter(grid.isShown);
    fillLazily($('rows'), grid.shown, (task) => element('tr', {}, ...columns.map((it) => it.render(task))), 40);
    makeFirstTabbable($('rows'), '.cell');
  };
  addSortableHeadings($('columns'), columns, (column, direction) => {
    ordered = sortedBy(byId, column.value, direction);
    grid.draw();
  });
  if (runs.length > 1) $('columns').lastChild.ariaSort = 'descending';
  moveByArrows($('rows'), '.cell');
  return grid;
}

