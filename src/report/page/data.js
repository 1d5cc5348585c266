// Reads the run from the page's data elements.

const read = (name) => JSON.parse(document.querySelector(`script.${name}`).textContent);
const run = read('run');
const listed = read('tasks');
const labelTexts = listed.labels.map((labels) => Object.values(labels).join('\n'));
const tasks = listed.tasks.map(([id, labelIndex], index) => ({
  id,
  index,
  labels: listed.labels[labelIndex],
  words: `${id}\n${labelTexts[labelIndex]}`.toLowerCase(),
  episodes: [],
}));

const chunks = [...document.querySelectorAll('script.chunk')].map((source) => {
  const { rows, file } = JSON.parse(source.textContent);
  const chunk = { file, inline: source.nextElementSibling };
  chunk.episodes = rows.map((row, position) => {
    const [task, sample, reward, hasPassed, ending, cause, turns, tokens, sandbox, agent, grading, start, end] = row;
    const outcome = reward === null ? 'error' : hasPassed ? 'pass' : reward > 0 ? 'partial' : 'fail';
    const episode = {
      task: tasks[task], sample, reward, outcome, ending, cause, turns, tokens,
      sandbox, agent, grading, seconds: sandbox + agent + grading, start, end,
      chunk, position, isShown: true,
    };
    episode.task.episodes.push(episode);
    return episode;
  });
  return chunk;
});

for (const task of tasks) {
  task.episodes.sort((a, b) => a.sample - b.sample);
  const rewards = task.episodes.map((it) => it.reward).filter((reward) => reward !== null);
  const average = (values) => (values.length ? values.reduce((a, b) => a + b) / values.length : null);
  task.mean = average(rewards);
  task.varies = rewards.some((reward) => reward !== rewards[0]);
  task.variance = average(rewards.map((reward) => (reward - task.mean) ** 2));
}
const episodes = tasks.flatMap((task) => task.episodes);

// A partial reward is never rounded up to 1.
function rewardText({ reward, outcome }) {
  if (reward === null) return 'error';
  const rounded = Number(reward.toPrecision(3));
  return String(outcome === 'partial' && rounded === 1 ? reward : rounded);
}

const describe = (episode) => `${episode.task.id}, sample ${episode.sample}: ${rewardText(episode)}`;

function loadSideFile(src) {
  const script = element('script', { src });
  return new Promise((resolve, reject) => {
    script.onload = () => resolve(script.packed);
    script.onerror = () => reject(new Error(`${src} is not beside this page`));
    document.head.append(script);
  }).finally(() => script.remove());
}

// Decompresses the facts and the view of each episode in a chunk.
async function unpack(chunk) {
  const binary = atob(chunk.file ? await loadSideFile(chunk.file) : chunk.inline.textContent);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream('gzip'))).json();
}

