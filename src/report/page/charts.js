// The distribution of rewards, and the timeline of the pool.

const MAX_BARS = 11;
const PHASES = ['waiting', 'sandbox', 'agent', 'grading'];

// A bar for each reward if they are few, and else ten of equal width and one for the highest.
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
      bar.parts[0].textContent = bar.count ? short(bar.count) : '';
      bar.parts[1].style.height = `${Math.ceil((112 * bar.count) / most)}px`;
      bar.button.title = bar.button.ariaLabel = `${counted(bar.count, 'episode')}: ${bar.name}`;
      bar.button.ariaPressed = bar === chosen;
    }
  };
}

// Gives each episode the first lane that is free. Time in which nothing ran, as before a resume,
// is cut out.
function layOut() {
  const timed = episodes.filter((it) => it.start !== null && it.end !== null).sort((a, b) => a.start - b.start);
  const lanes = [];
  const cuts = [];
  let [idle, latest] = [timed[0]?.start, timed[0]?.start];
  for (const episode of timed) {
    if (episode.start > latest + 1) {
      cuts.push(latest - idle);
      idle += episode.start - latest;
    }
    latest = Math.max(latest, episode.end);
    const lane = lanes.find((lane) => lane.at(-1).episode.end <= episode.start) ?? lanes[lanes.push([]) - 1];
    lane.push({ episode, from: episode.start - idle, to: episode.end - idle });
  }
  return { lanes, cuts, length: Math.max(latest - idle, 0.001) };
}

// Where each of PHASES starts and ends. The sandbox comes first, and waits follow it.
function phasesOf({ episode, from, to }) {
  const graded = Math.max(from, to - episode.grading);
  const began = Math.max(from, graded - episode.agent);
  return [[from, to], [from, Math.min(began, from + episode.sandbox)], [began, graded], [graded, to]];
}

function colourOf(name) {
  $('timeline').style.color = `var(--${name})`;
  return getComputedStyle($('timeline')).color;
}

function drawLanes({ lanes, cuts, length }) {
  const canvas = $('timeline');
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * devicePixelRatio));
  const pen = Object.assign(canvas, { width, height }).getContext('2d');
  const [pitch, scale] = [height / lanes.length, width / length];
  const gap = pitch > 4 ? Math.min(3, pitch / 5) : 0;
  const fill = (lane, [from, to], least) =>
    pen.fillRect(from * scale, lane * pitch, Math.max(least, (to - from) * scale), pitch - gap);
  const paint = (colour, draw) => {
    pen.fillStyle = colourOf(colour);
    lanes.forEach((spans, lane) => spans.forEach((span) => draw(span, lane)));
  };
  const isFine = ({ episode }) => episode.isShown && episode.outcome !== 'error';
  paint('waiting', (span, lane) => fill(lane, [span.from, span.to], 0));
  for (let phase = 1; phase < PHASES.length; phase++) {
    paint(PHASES[phase], (span, lane) => isFine(span) && fill(lane, phasesOf(span)[phase], 0));
  }
  paint('card', (span, lane) => (span.to - span.from) * scale > 5 && fill(lane, [span.from, span.from], 1));
  paint('error', (span, lane) => span.episode.isShown && !isFine(span) && fill(lane, [span.from, span.to], 1));
  pen.fillStyle = colourOf('text');
  for (const cut of cuts) pen.fillRect(cut * scale, 0, 1, height);
}

function makeTimeline(open) {
  const [canvas, caption, layout] = [$('timeline'), $('timeline-text'), layOut()];
  const { lanes, cuts, length } = layout;
  if (!lanes.length) {
    caption.textContent = 'These results hold no start times.';
    return () => {};
  }
  const pauses = cuts.length ? `, less ${counted(cuts.length, 'pause')}` : '';
  const usual = `${duration(length)}${pauses}, with up to ${counted(lanes.length, 'episode')} under way`;
  const pointedAt = ({ offsetX, offsetY }) => {
    const time = (offsetX / canvas.clientWidth) * length;
    const spans = lanes[Math.floor((offsetY / canvas.clientHeight) * lanes.length)];
    return spans?.find(({ from, to }) => from <= time && time <= to)?.episode;
  };
  canvas.onmousemove = (event) => {
    const episode = pointedAt(event);
    canvas.style.cursor = episode ? 'pointer' : '';
    caption.textContent = episode ? `${describe(episode)}, in ${duration(episode.seconds)}` : usual;
  };
  canvas.onmouseleave = () => (caption.textContent = usual);
  canvas.onclick = (event) => pointedAt(event) && open(pointedAt(event));
  caption.textContent = usual;
  let frame;
  return () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => drawLanes(layout));
  };
}

