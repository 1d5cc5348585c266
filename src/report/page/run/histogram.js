// The distribution of rewards.

const MAX_BARS = 11;

// Makes one bar per reward if there are few, or else ten of equal width and one for the highest.
function makeBars() {
  const scored = episodes.filter((it) => it.reward !== null);
  const values = [...new Set([0, 1, ...scored.map((it) => it.reward)])].sort((a, b) => a - b);
  const [least, width] = [values[0], (values.at(-1) - values[0]) / (MAX_BARS - 1)];
  const isExact = values.length <= MAX_BARS;
  const starts = isExact ? values : Array.from({ length: MAX_BARS }, (_, at) => least + at * width);
  const bars = starts.map((start, at) => {
    const isRange = !isExact && at < MAX_BARS - 1;
    const middle = isRange ? start + width / 2 : start;
    return {
      label: short(start),
      name: isRange ? `reward from ${short(start)} to under ${short(start + width)}` : `reward ${short(start)}`,
      outcome: middle >= 1 ? 'pass' : start > 0 ? 'partial' : 'fail',
    };
  });
  const errors = { label: 'error', name: 'error', outcome: 'error' };
  for (const episode of episodes) {
    const at = isExact ? values.indexOf(episode.reward) : Math.floor((episode.reward - least) / width + 1e-9);
    episode.bar = episode.reward === null ? errors : bars[at];
  }
  return scored.length < episodes.length ? [...bars, errors] : bars;
}

function makeHistogram(choose) {
  const bars = makeBars();
  for (const bar of bars) {
    bar.parts = [element('span'), element('i'), element('span', {}, bar.label)];
    bar.button = element('button', { className: bar.outcome, onclick: () => choose(bar) }, ...bar.parts);
    $('histogram').append(bar.button);
  }
  return (matching, chosen) => {
    for (const bar of bars) bar.count = 0;
    for (const episode of matching) episode.bar.count++;
    const most = Math.max(1, ...bars.map((bar) => bar.count));
    for (const bar of bars) {
      bar.parts[0].textContent = bar.count ? rough(bar.count) : '';
      bar.parts[1].style.height = `${Math.ceil((112 * bar.count) / most)}px`;
      bar.button.title = bar.button.ariaLabel = `${counted(bar.count, 'episode')}: ${bar.name}`;
      bar.button.ariaPressed = bar === chosen;
    }
  };
}

