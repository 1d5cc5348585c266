// The timeline of the sandbox pool.

// Above these limits, single episodes are too small to see.
const MAX_LANES = 40;
const MAX_PER_LANE = 100;
// In stacking order.
const STATES = ['error', 'grading', 'agent', 'sandbox', 'waiting'];

// Assigns each episode to the first free lane. Idle periods, such as the one before a resume, are
// cut out.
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

// Calls `visit` with each state of an episode, its start and its end. The sandbox state comes
// first, followed by any waiting. A filtered-out episode is drawn as waiting.
function visitStates({ episode, from, to }, visit) {
  if (!episode.isShown) return visit('waiting', from, to);
  if (episode.outcome === 'error') return visit('error', from, to);
  const graded = Math.max(from, to - episode.grading);
  const began = Math.max(from, graded - episode.agent);
  const ready = Math.min(began, from + episode.sandbox);
  visit('sandbox', from, ready);
  visit('waiting', ready, began);
  visit('agent', began, graded);
  visit('grading', graded, to);
}

function drawLanes({ lanes, length }, { width, height }, fill) {
  const [pitch, scale] = [height / lanes.length, width / length];
  const gap = Math.min(3, pitch / 5);
  for (const [lane, spans] of lanes.entries()) {
    for (const span of spans) {
      const fillTime = (state, from, to) => fill(state, from * scale, lane * pitch, (to - from) * scale, pitch - gap);
      visitStates(span, fillTime);
      fillTime('card', span.from, span.from + 1 / scale);
    }
  }
}

// Each column shows how many episodes were in each state, on average, in its slice of time.
function drawStack({ lanes, length }, { width, height }, fill) {
  const step = Math.ceil(3 * devicePixelRatio);
  const columns = Math.floor(width / step);
  const loads = Object.fromEntries(STATES.map((state) => [state, new Float64Array(columns)]));
  const add = (state, from, to) => {
    const [left, right] = [(from * columns) / length, (to * columns) / length];
    for (let at = Math.floor(left); at < right; at++) loads[state][at] += Math.min(right, at + 1) - Math.max(left, at);
  };
  for (const spans of lanes) for (const span of spans) visitStates(span, add);
  for (let at = 0; at < columns; at++) {
    let top = height;
    for (const state of STATES) {
      const size = (loads[state][at] * height) / lanes.length;
      fill(state, at * step, (top -= size), step, size);
    }
  }
}

function drawTimelineOn(canvas, layout, drawEpisodes) {
  const colourOf = (name) => {
    canvas.style.color = `var(--${name})`;
    return [name, getComputedStyle(canvas).color];
  };
  const colours = Object.fromEntries([...STATES, 'card', 'text'].map(colourOf));
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const context = canvas.getContext('2d');
  const fill = (colour, ...rectangle) => Object.assign(context, { fillStyle: colours[colour] }).fillRect(...rectangle);
  drawEpisodes(layout, canvas, fill);
  for (const cut of layout.cuts) fill('text', (cut * canvas.width) / layout.length, 0, 1, canvas.height);
}

function makeTimeline(open) {
  const [canvas, caption, layout] = [$('timeline'), $('timeline-text'), layOut()];
  const { lanes, cuts, length } = layout;
  if (!lanes.length) {
    caption.textContent = 'These results hold no start times.';
    return () => {};
  }
  const hasLanes = lanes.length <= MAX_LANES && lanes[0].length <= MAX_PER_LANE;
  const pauses = cuts.length ? `, less ${counted(cuts.length, 'pause')}` : '';
  const defaultCaption = `${duration(length)}${pauses}, with up to ${counted(lanes.length, 'episode')} under way`;
  let hovered;
  canvas.onmousemove = ({ offsetX, offsetY }) => {
    const time = (offsetX / canvas.clientWidth) * length;
    const running = lanes.map((spans) => spans.find(({ from, to }) => from <= time && time < to)?.episode);
    hovered = hasLanes && running[Math.floor((offsetY / canvas.clientHeight) * lanes.length)];
    canvas.style.cursor = hovered ? 'pointer' : '';
    caption.textContent = hovered
      ? `${describe(hovered)}, in ${duration(hovered.seconds)}`
      : `${counted(running.filter(Boolean).length, 'episode')} under way after ${duration(time)}`;
  };
  canvas.onmouseleave = () => (caption.textContent = defaultCaption);
  canvas.onclick = () => hovered && open(hovered);
  caption.textContent = defaultCaption;
  let frame;
  return () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(() => drawTimelineOn(canvas, layout, hasLanes ? drawLanes : drawStack));
  };
}

