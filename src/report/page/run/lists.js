// The grid of tasks and samples, and the table of episodes.

const TASK_ORDERS = [
  ['In the dataset’s order', (task) => task.index, 1],
  ['Lowest mean first', (task) => task.mean, 1],
  ['Highest mean first', (task) => task.mean, -1],
  ['Most varied first', (task) => task.variance, -1],
];

function makeGrid(open) {
  const grid = $('grid');
  const most = (measure) => tasks.reduce((most, task) => Math.max(most, measure(task)), 0);
  const nameWidth = Math.min(Math.max(7.5 * most((task) => task.id.length), 90), 260);
  grid.style.setProperty('--task-width', `${nameWidth + 10 + 19 * Math.min(MAX_CELLS, most((task) => task.episodes.length))}px`);
  const render = ({ id, episodes }) => {
    const cells = element('div', { className: 'cells' }, ...cellsOf(episodes, open));
    return element('div', { className: 'task' }, cells, element('span', { title: id }, id));
  };
  const draw = () => {
    const [, value, direction] = TASK_ORDERS[$('order').selectedIndex];
    const shown = tasks.filter((task) => task.episodes.some((episode) => episode.isShown));
    fillLazily(grid, sortedBy(shown, value, direction), render, 100);
    makeFirstTabbable(grid, '.cell');
  };
  $('order').append(...TASK_ORDERS.map(([name]) => element('option', {}, name)));
  $('order').onchange = draw;
  moveByArrows(grid, '.cell');
  return draw;
}

const COLUMNS = [
  { name: 'Task', value: (it) => it.task.id },
  { name: 'Sample', value: (it) => it.sample, className: 'number' },
  { name: 'Reward', value: (it) => it.reward, show: badge, className: 'number' },
  { name: 'Ending', value: (it) => it.ending },
  { name: 'Turns', value: (it) => it.turns, className: 'number' },
  { name: 'Tokens', value: (it) => it.tokens, show: (it) => whole(it.tokens), className: 'number' },
  { name: 'Time', value: (it) => it.seconds, show: (it) => duration(it.seconds), className: 'number' },
  { name: 'Cause', value: (it) => it.cause || null },
];

// `shown` in the returned table lists the visible episodes in display order.
function makeTable(open) {
  const table = { shown: [], column: null, direction: 1 };
  const render = (episode) => {
    const field = ({ value, show = value, className = '' }) =>
      element('td', { className }, value(episode) === null && show !== badge ? '' : show(episode));
    const row = element('tr', { tabIndex: -1, onclick: () => open(episode) }, ...COLUMNS.map(field));
    row.onkeydown = (event) => event.key === 'Enter' && open(episode);
    return row;
  };
  table.draw = () => {
    const shown = episodes.filter((episode) => episode.isShown);
    table.shown = table.column ? sortedBy(shown, table.column.value, table.direction) : shown;
    fillLazily($('rows'), table.shown, render, 60);
    makeFirstTabbable($('rows'), 'tr');
  };
  addSortableHeadings($('columns'), COLUMNS, (column, direction) => Object.assign(table, { column, direction }).draw());
  moveByArrows($('rows'), 'tr');
  return table;
}

