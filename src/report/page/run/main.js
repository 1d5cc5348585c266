// The filters and the page's start-up.

const openEpisode = makePanel(() => table.shown, () => ($('deep').checked ? query() : ''));
const table = makeTable(openEpisode);
const drawGrid = makeGrid(openEpisode);
const drawTimeline = makeTimeline(openEpisode);
const drawHistogram = makeHistogram((bar) => {
  chosenBar = bar === chosenBar ? null : bar;
  refresh();
});
let chosenBar = null;
// The state of the transcript search, which runs one chunk at a time.
let scan = null;

const choices = [
  makeChoice('outcome', [
    ['Not passed', (it) => it.outcome !== 'pass'],
    ['Passed', (it) => it.outcome === 'pass'],
    ['Partly right', (it) => it.outcome === 'partial'],
    ['Failed', (it) => it.outcome === 'fail'],
    ['Errors', (it) => it.outcome === 'error'],
    ['Of tasks whose rewards vary', (it) => it.task.varies],
  ]),
  choiceOfValues('ending', episodes, (it) => it.ending),
  ...labelChoices(episodes, (it) => it.task),
];

function showCount() {
  const shown = table.shown.length < episodes.length ? `${whole(table.shown.length)} of ` : '';
  const progress = scan?.done < chunks.length ? `, searching: ${Math.floor((100 * scan.done) / chunks.length)}%` : '';
  const unread = scan?.unread ? `; ${counted(scan.unread, 'transcript')} could not be read` : '';
  $('count').textContent = shown + counted(episodes.length, 'episode') + progress + unread;
}

function refresh() {
  const [words, tests] = [query(), choices.map((choice) => choice.test())];
  const isFound = (it) => it.task.words.includes(words) || it.cause.toLowerCase().includes(words) || scan?.found.has(it);
  const matching = episodes.filter((it) => tests.every((test) => test(it)) && isFound(it));
  for (const episode of episodes) episode.isShown = false;
  for (const episode of matching) episode.isShown = !chosenBar || episode.bar === chosenBar;
  drawHistogram(matching, chosenBar);
  drawTimeline();
  drawGrid();
  table.draw();
  showCount();
  $('clear').hidden = !words && !chosenBar && choices.every(({ select }) => !select.selectedIndex);
}

async function search() {
  scan = $('deep').checked && query() ? { found: new Set(), done: 0, unread: 0 } : null;
  const own = scan;
  const pattern = patternOf(query());
  refresh();
  for (const chunk of own ? chunks : []) {
    const views = await readViews(chunk).catch(() => []);
    if (own !== scan) return;
    views.forEach((view, position) => {
      if (partWithMatch(view, pattern) >= 0) own.found.add(chunk.episodes[position]);
    });
    own.unread += chunk.episodes.length - views.length;
    if (++own.done === chunks.length) refresh();
    else showCount();
  }
}

function openFromAddress() {
  const episode = episodeAt(location.hash);
  if (episode) openEpisode(episode);
}

$('search').oninput = $('deep').onchange = search;
$('clear').onclick = () => {
  $('search').value = '';
  chosenBar = null;
  for (const { select } of choices) select.selectedIndex = 0;
  $('search').focus();
  search();
};
window.onresize = drawTimeline;
window.onhashchange = openFromAddress;

addPageControls(drawTimeline);
showSummary();
search();
openFromAddress();
