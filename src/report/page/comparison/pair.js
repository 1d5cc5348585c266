// The dialog that shows two episodes of one task side by side.

// The episode among `candidates` whose reward differs most from that of `episode`.
function mostDifferent(candidates, episode) {
  const distance = ({ reward }) => (reward === null ? -1 : Math.abs(reward - (episode?.reward ?? 0)));
  return sortedBy(candidates, distance, -1)[0];
}

// Prefers the baseline's episodes, then those of other runs, then those of the same run.
function counterpartOf(episode) {
  const others = sortedBy(episode.task.episodes.filter((it) => it !== episode), (it) => it.run, 1);
  const ofOtherRuns = others.filter((it) => it.run !== episode.run);
  return mostDifferent(ofOtherRuns.length ? ofOtherRuns : others, episode) ?? episode;
}

// A choice is a run's index, and one of its episodes if it has any of the task.
const choiceOf = (episode) => ({ run: episode.run, episode });

function makeSide(dialog, name, choose) {
  const select = element('select', { ariaLabel: `${name} run` }, ...runs.map((run) => element('option', {}, run.name)));
  const [samples, heading] = [element('div', { className: 'cells' }), element('span')];
  const facts = element('dl', { className: 'facts' });
  const passages = element('div', { className: 'passages', tabIndex: 0 });
  const top = element('div', { className: 'top' }, element('div', { className: 'line' }, select, samples, heading), facts);
  $('sides').append(element('section', { className: 'side', ariaLabel: `${name} episode` }, top, passages));
  const viewer = dialog.addViewer(facts, passages);
  select.onchange = () => choose({ run: select.selectedIndex });
  moveByArrows(samples, '.cell');
  return (task, { run, episode }) => {
    select.selectedIndex = run;
    showSamples(samples, task.samples[run], episode, (other) => choose(choiceOf(other)));
    const sample = episode && element('span', { className: 'quiet' }, `sample ${episode.sample} `);
    heading.replaceChildren(...(episode ? [sample, badge(episode)] : []));
    if (episode !== viewer.episode) viewer.open(episode);
    // The square that had the focus has just been replaced.
    if (!$('episode').contains(document.activeElement)) passages.focus();
  };
}

// `neighbours` gives the tasks to step through.
function makePair(neighbours) {
  let current = null;
  const step = (by) => {
    const task = neighbours()[neighbours().indexOf(current.task) + by];
    if (task) show(task, current.choices.map(({ run }) => ({ run })));
  };
  const dialog = makeDialog(step, () => '');
  const sides = ['Left', 'Right'].map((name, at) =>
    makeSide(dialog, name, (choice) => show(current.task, current.choices.with(at, choice))),
  );

  function show(task, choices) {
    choices.forEach((choice, at) => {
      const [samples, other] = [task.samples[choice.run], choices[1 - at].episode];
      choice.episode ??= mostDifferent(samples.filter((it) => it !== other), other) ?? samples[0];
    });
    current = { task, choices };
    const parts = choices.map(({ run, episode }) => `${run}.${episode?.sample ?? 0}`);
    $('episode-name').textContent = task.id;
    dialog.show(`#${encodeURIComponent(task.id)}/${parts.join('/')}`, neighbours(), task);
    sides.forEach((showSide, at) => showSide(task, choices[at]));
  }

  return {
    open(episode) {
      show(episode.task, sortedBy([episode, counterpartOf(episode)], (it) => it.run, 1).map(choiceOf));
    },
    openAddress() {
      const [, id, ...numbers] = location.hash.match(/^#(.*)\/(\d+)\.(\d+)\/(\d+)\.(\d+)$/) ?? [];
      const task = taskAt(id);
      const [left, leftSample, right, rightSample] = numbers.map(Number);
      if (!task || !runs[left] || !runs[right]) return;
      const choice = (run, sample) => ({ run, episode: task.samples[run].find((it) => it.sample === sample) });
      show(task, [choice(left, leftSample), choice(right, rightSample)]);
    },
  };
}

