// The grid of tasks and samples, and the table of episodes.

const MAX_CELLS = 256;
const collator = new Intl.Collator('en', { numeric: true });

// Null values sort last in either direction.
function sortedBy(items, value, direction) {
  return items.toSorted((one, other) => {
    const [a, b] = [value(one), value(other)];
    if (a === null || b === null) return (a === null) - (b === null);
    return direction * (typeof a === 'string' ? collator.compare(a, b) : a - b);
  });
}

function cell(episode, open) {
  const label = describe(episode);
  const className = `cell ${episode.outcome}${episode.isShown ? '' : ' dimmed'}`;
  const made = element('button', { className, title: label, ariaLabel: label, tabIndex: -1 });
  made.onclick = () => open(episode);
  if (episode.outcome === 'partial') made.style.setProperty('--share', `${10 + 80 * episode.reward}%`);
  return made;
}

function makeFirstTabbable(parent, selector) {
  parent.querySelector(selector)?.setAttribute('tabindex', 0);
}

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
    const cells = episodes.slice(0, MAX_CELLS).map((episode) => cell(episode, open));
    const rest = episodes.length > MAX_CELLS ? `+${whole(episodes.length - MAX_CELLS)}` : '';
    const name = element('span', { title: id }, id);
    return element('div', { className: 'task' }, element('div', { className: 'cells' }, ...cells, rest), name);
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

const badge = (episode) => element('span', { className: `badge ${episode.outcome}` }, rewardText(episode));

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
  for (const column of COLUMNS) {
    const heading = element('th', { className: column.className ?? '', scope: 'col' });
    const onclick = () => {
      table.direction = table.column === column ? -table.direction : 1;
      table.column = column;
      for (const other of $('columns').children) other.ariaSort = null;
      heading.ariaSort = table.direction > 0 ? 'ascending' : 'descending';
      table.draw();
    };
    heading.append(element('button', { onclick }, column.name));
    $('columns').append(heading);
  }
  moveByArrows($('rows'), 'tr');
  return table;
}

