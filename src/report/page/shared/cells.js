// The squares and badges that stand for episodes.

const MAX_CELLS = 256;

function cell(episode, open) {
  const label = describe(episode);
  const className = `cell ${episode.outcome}${episode.isShown ? '' : ' dimmed'}`;
  const made = element('button', { className, title: `${label}\n${episode.cause}`.trim(), ariaLabel: label, tabIndex: -1 });
  made.onclick = () => open(episode);
  if (episode.outcome === 'partial') made.style.setProperty('--share', `${10 + 80 * episode.reward}%`);
  return made;
}

function cellsOf(episodes, open, limit = MAX_CELLS) {
  const rest = episodes.length > limit ? `+${whole(episodes.length - limit)}` : '';
  return [...episodes.slice(0, limit).map((episode) => cell(episode, open)), rest];
}

// Shows `samples` in `parent`, with `current` marked.
function showSamples(parent, samples, current, open) {
  const sample = (it) => Object.assign(cell(it, open), it === current && { ariaCurrent: true, tabIndex: 0 });
  parent.replaceChildren(...samples.slice(0, MAX_CELLS).map(sample));
}

const badge = (episode) => element('span', { className: `badge ${episode.outcome}` }, rewardText(episode));

