// Reads the tasks and the episodes from the page's data elements.

const read = (name) => JSON.parse(document.querySelector(`script.${name}`).textContent);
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
  const { run, rows, views, attachments } = JSON.parse(source.textContent);
  const chunk = { views, attachments };
  chunk.episodes = rows.map((row, position) => {
    const [task, sample, reward, hasPassed, ending, cause, turns, tokens, sandbox, agent, grading, start, end] = row;
    const outcome = reward === null ? 'error' : hasPassed ? 'pass' : reward > 0 ? 'partial' : 'fail';
    const episode = {
      run, task: tasks[task], sample, reward, outcome, ending, cause, turns, tokens,
      sandbox, agent, grading, seconds: sandbox + agent + grading, start, end,
      chunk, position, isShown: true,
    };
    episode.task.episodes.push(episode);
    return episode;
  });
  return chunk;
});

const average = (values) => (values.length ? values.reduce((a, b) => a + b) / values.length : null);
const rewardsOf = (samples) => samples.map((it) => it.reward).filter((reward) => reward !== null);

for (const task of tasks) {
  task.episodes.sort((a, b) => a.sample - b.sample);
  const rewards = rewardsOf(task.episodes);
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

const taskAt = (encodedId) => tasks.find((task) => encodeURIComponent(task.id) === encodedId);

function loadSideFile(names) {
  const script = element('script', { src: names.map(encodeURIComponent).join('/') });
  const problem = `${names.join('/')} is not beside this page. A large page keeps most transcripts and files there`;
  return new Promise((resolve, reject) => {
    script.onload = () => resolve(script.packed);
    script.onerror = () => reject(new Error(`${problem}; \`unirun show\` prints an episode too.`));
    document.head.append(script);
  }).finally(() => script.remove());
}

// `place` is a pack's number in the page, or the names of its directory and its file.
async function unpack(place) {
  const binary = atob(Array.isArray(place) ? await loadSideFile(place) : $(`pack-${place}`).textContent);
  const packed = new Uint8Array(binary.length);
  for (let at = 0; at < packed.length; at++) packed[at] = binary.charCodeAt(at);
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream('gzip')));
}

// Keeps the results of `load` for the latest few arguments.
function cached(load) {
  const results = new Map();
  return (key) => {
    const result = results.get(key) ?? load(key);
    results.delete(key);
    results.set(key, result);
    if (results.size > 4) results.delete(results.keys().next().value);
    return result;
  };
}

const readViews = async (chunk) => (await unpack(chunk.views)).json();
const cachedViews = cached(readViews);
const cachedPack = cached(async (place) => (await unpack(place)).blob());
const viewOf = async ({ chunk, position }) => (await cachedViews(chunk))[position];

async function readAttachment({ chunk }, [pack, offset, length], type) {
  return (await cachedPack(chunk.attachments[pack])).slice(offset, offset + length, type);
}

