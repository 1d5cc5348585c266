// The filters and the page's start-up.

const pair = makePair(() => grid.shown);
const grid = makeGrid(pair.open);

// Tests whether a run's mean for a task is above (1) or below (-1) the baseline's.
const differsFromBaseline = (run, sign) => ({ means }) =>
  means[0] !== null && means[run.index] !== null && sign * (means[run.index] - means[0]) > TOLERANCE;

const choices = [
  makeChoice('outcome', [
    ['The runs differ', (task) => task.spread > TOLERANCE],
    ['Never passed', (task) => task.episodes.every((it) => it.outcome !== 'pass')],
    ['Always passed', (task) => task.episodes.every((it) => it.outcome === 'pass')],
    ['With errors', (task) => task.episodes.some((it) => it.outcome === 'error')],
    ...runs.slice(1).flatMap((run) => [
      [`${run.name} is worse than the baseline`, differsFromBaseline(run, -1)],
      [`${run.name} is better than the baseline`, differsFromBaseline(run, 1)],
    ]),
  ]),
  ...labelChoices(tasks, (task) => task),
];

function refresh() {
  const [words, tests] = [query(), choices.map((choice) => choice.test())];
  const isFound = (task) => task.words.includes(words) || task.episodes.some((it) => it.cause.toLowerCase().includes(words));
  grid.isShown = (task) => tests.every((test) => test(task)) && isFound(task);
  grid.draw();
  const shown = grid.shown.length < tasks.length ? `${whole(grid.shown.length)} of ` : '';
  $('count').textContent = shown + counted(tasks.length, 'task');
}

$('search').oninput = refresh;
window.onhashchange = pair.openAddress;

addPageControls();
showOverview();
refresh();
pair.openAddress();
