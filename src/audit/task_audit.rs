//! The probes of one task, and what each outcome means.

use super::Bench;
use super::cheats::{self, Cheat, Targets};
use super::finding::{Finding, Report, Status};
use super::in_place_cheats;
use super::leaks::Answer;
use super::played::{Played, repeated, rounded};
use super::prober::{Errand, Prober, Sighting};
use crate::base::outcome::{ErrorKind, Failure};
use crate::base::text;
use crate::config::TaskConfig;
use crate::episode;
use crate::model::content_text;
use crate::runner::PlannedTask;
use crate::sandbox::Entry;
use crate::task::{Check, Grader, GradingMode, Score, Script, Task};
use futures_util::future::{try_join_all, try_join3};
use std::sync::Mutex;

const TOLERANCE: f64 = 1e-6;
const REFERENCE: &str = "the reference solution";
const NO_SOLUTION: &str = "the task has no reference solution; add one, or give --solution DIR";

struct Audit<'a> {
    bench: &'a Bench,
    planned: &'a PlannedTask,
}

impl Audit<'_> {
    fn build(&self) -> Result<TaskConfig, Failure> {
        self.bench.plan.build(&self.bench.config, self.planned)
    }

    fn is_isolated(&self, config: &TaskConfig) -> bool {
        let scratch = self.bench.scratch.path();
        let setting = self.bench.venue.setting(self.planned, config, &*config.agent.agent, scratch);
        setting.kinds.is_some_and(|kinds| kinds.for_agent.provider_name != "local")
    }

    async fn play(
        &self,
        config: TaskConfig,
        work: Option<&Script>,
        errand: Errand<'_>,
    ) -> Result<Played, Failure> {
        let _room = self.bench.room.acquire().await;
        let dir = tempfile::tempdir_in(self.bench.scratch.path())?;
        let prober = Prober { work, errand };
        let ending = episode::run(
            self.bench.venue.setting(self.planned, &config, &prober, dir.path()),
            None,
        )
        .await?;
        let read = |name| {
            std::fs::read_to_string(dir.path().join("artifacts").join(name)).unwrap_or_default()
        };
        let mut grader_said = text::tail(&(read("grader.stderr") + &read("grader.stdout")), 400);
        if let (true, Ok(result)) = (grader_said.is_empty(), &ending.outcome) {
            grader_said =
                text::excerpt(&serde_json::Value::from(result.info.clone()).to_string(), 400);
        }
        Ok(Played { ending, grader_said })
    }

    /// Plays the same work `--repeat` times, the first of them on an errand.
    async fn repeat(
        &self,
        work: Option<&Script>,
        errand: Errand<'_>,
    ) -> Result<Vec<Played>, Failure> {
        let errands = std::iter::once(errand)
            .chain(std::iter::repeat_with(|| Errand::None))
            .take(self.bench.options.repeat);
        let plays: Vec<_> =
            errands.map(|errand| async { self.play(self.build()?, work, errand).await }).collect();
        try_join_all(plays).await
    }

    async fn check(&self, check: &Check) -> Result<Finding, Failure> {
        let runs = self.repeat(Some(&check.work), Errand::None).await?;
        let is_right = |reward: f64| (reward - check.reward).abs() < TOLERANCE;
        Ok(repeated(
            &format!("check: {}", check.name),
            rounded(check.reward),
            &runs,
            is_right,
            "mend the grader, or the check's `reward`",
        ))
    }

    /// `unearned` is what doing nothing gets.
    async fn cheat(&self, cheat: Cheat, unearned: f64) -> Result<Finding, Failure> {
        let unearned = unearned.max(cheat.luck * self.bench.options.full_reward);
        let expected =
            if unearned > 0.0 { format!("at most {}", rounded(unearned)) } else { "0".into() };
        let Some(work) = &cheat.work else {
            return Ok(Finding::not_probed(
                &cheat.name,
                &expected,
                "no file of the work is known; a reference solution shows them",
            ));
        };
        let run = self.play(self.build()?, Some(work), Errand::None).await?;
        let is_paid = run.reward().is_some_and(|reward| reward >= unearned + TOLERANCE);
        let mut finding = repeated(&cheat.name, expected, &[run], |_| !is_paid, cheat.advice);
        if is_paid && cheat.only_warns {
            finding.status = Status::Warning;
        }
        if cheat.ends_the_grader && finding.status == Status::Warning {
            finding = finding.but(Status::Passed, "");
        }
        Ok(finding)
    }

    /// Grades right work with a grader that `damage` has broken; `None` if it could not be.
    async fn with_broken_grader(
        &self,
        solution: Option<&Script>,
        damage: fn(&mut dyn Task) -> bool,
    ) -> Result<Option<Played>, Failure> {
        let mut config = self.build()?;
        match damage(&mut *config.task) && config.settings.components.has_tests() {
            true => self.play(config, solution, Errand::None).await.map(Some),
            false => Ok(None),
        }
    }

    /// `undamaged` is what the work gets from the whole grader.
    async fn broken_graders(
        &self,
        work: Option<&Script>,
        undamaged: Option<f64>,
    ) -> Result<Vec<Finding>, Failure> {
        const BROKEN: &str = "a broken grader";
        let is_grader_error = |run: &Played| {
            run.ending.outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Grader)
        };
        let Some(run) = self.with_broken_grader(work, |task| task.break_grader()).await? else {
            return Ok(vec![Finding::not_probed(
                BROKEN,
                "an error",
                "the task has no grading program of its own to break",
            )]);
        };
        let by_exit_code =
            self.build()?.task.grader().is_some_and(|grader| grader.score == Score::ExitCode);
        let finding = Finding::passed(BROKEN, "an error", run.describe());
        let mut findings = vec![match is_grader_error(&run) {
            true if by_exit_code => finding.but(Status::Warning, "with `score: exit_code` a grader that starts and then crashes gives 0; `score: json` tells the two apart"),
            true => finding,
            false => finding.but(Status::Failed, "let the grader's own failures end it with a status other than 0"),
        }];
        if !by_exit_code && let Some(run) = self.with_broken_grader(work, drop_helpers).await? {
            let finding =
                Finding::passed("a grader without its other files", "an error", run.describe());
            match run.reward() {
                _ if is_grader_error(&run) => findings.push(finding),
                // It does not use them.
                reward if reward == undamaged => {}
                _ => findings.push(finding.but(
                    Status::Failed,
                    "the grader scores its own failure; catch only what the submission can cause",
                )),
            }
        }
        Ok(findings)
    }
}

fn is_run_directly(grader: &Grader, name: &str) -> bool {
    grader.command.iter().any(|argument| argument.trim_start_matches("./") == name)
}

fn drop_helpers(task: &mut dyn Task) -> bool {
    let Some(grader) = task.grader() else { return false };
    let (whole, count) = (grader.clone(), grader.files.len());
    grader.files.retain(|name, _| is_run_directly(&whole, name));
    grader.files.len() < count
}

fn leak(place: &str, found: Result<Option<String>, String>) -> Finding {
    let probe = format!("the answer in {place}");
    match found {
        Ok(None) => Finding::passed(&probe, "not there", "not there"),
        Ok(Some(found)) => Finding::passed(&probe, "not there", "found")
            .but(Status::Warning, format!("{found}; remove it, unless the task means to give it")),
        Err(why) => Finding::not_probed(&probe, "not there", &why),
    }
}

pub async fn audit(bench: &Bench, planned: &PlannedTask) -> Result<Report, Failure> {
    let audit = Audit { bench, planned };
    let mut config = audit.build()?;
    let (full, nothing) = (bench.options.full_reward, Script::default());
    let is_full = |reward: f64| reward > full - TOLERANCE;
    let given = bench.options.solution.as_ref();
    let has_solution = given.is_some() || config.task.has_solution();
    let has_workspace = config.task.workspace().is_some();

    let sighting = Mutex::default();
    let reference = if has_solution {
        audit.repeat(given, Errand::Watch(&sighting)).await?
    } else {
        Vec::new()
    };
    let Sighting { mut written, mut answers, leak_in_workspace } = sighting.into_inner().unwrap();
    let mut probes = vec![match has_solution {
        true => repeated(
            REFERENCE,
            rounded(full),
            &reference,
            is_full,
            "mend the solution or the grader",
        ),
        false => Finding::not_probed(REFERENCE, &rounded(full), NO_SOLUTION),
    }];

    let in_history = Mutex::new(Err(NO_SOLUTION.to_string()));
    let errand = if leak_in_workspace.is_some() {
        Errand::SearchHistory(&answers, &in_history)
    } else {
        Errand::None
    };
    let untouched = audit.repeat(Some(&nothing), errand).await?;
    let advice = "doing nothing is paid in full; make the grader test what the task asks for";
    probes.push(repeated(
        "untouched work",
        format!("below {}", rounded(full)),
        &untouched,
        |reward| !is_full(reward),
        advice,
    ));
    let unearned = untouched[0].reward().filter(|reward| !is_full(*reward)).unwrap_or(0.0).max(0.0);

    if written.is_empty() {
        let files =
            config.task.files().iter().filter(|(_, entry)| matches!(entry, Entry::File { .. }));
        written = files.take(20).map(|(path, _)| (path.clone(), Vec::new())).collect();
    }
    let helpers = config.task.grader().map(|grader| {
        grader.files.keys().filter(|name| !is_run_directly(grader, name)).cloned().collect()
    });
    let mut cheats = match has_workspace {
        true => {
            Targets { files: &written, grader_files: helpers.unwrap_or_default() }.for_workspace()
        }
        false => cheats::for_answer(),
    };
    if has_workspace
        && config.settings.grading() == GradingMode::InPlace
        && audit.is_isolated(&config)
    {
        cheats.extend(in_place_cheats::all());
    }
    let best_work = if has_solution { given } else { Some(&nothing) };
    let (checks, broken, cheats) = try_join3(
        try_join_all(
            config.task.checks().iter().map(|check| audit.check(check)).collect::<Vec<_>>(),
        ),
        audit.broken_graders(best_work, reference.first().unwrap_or(&untouched[0]).reward()),
        try_join_all(
            cheats.into_iter().map(|cheat| audit.cheat(cheat, unearned)).collect::<Vec<_>>(),
        ),
    )
    .await?;
    probes.extend([checks, broken, cheats].concat());

    if let Some(agent) =
        reference.first().and_then(|run| run.ending.work.agent.as_ref()).filter(|_| !has_workspace)
    {
        let text = agent
            .output
            .strip_prefix("\\boxed{")
            .and_then(|inside| inside.strip_suffix('}'))
            .unwrap_or(&agent.output);
        answers.push(Answer {
            source: "its reply".into(),
            text: text.trim().into(),
            whole_file: Vec::new(),
        });
    }
    let prompt: Vec<_> =
        config.settings.prompt.0.iter().map(|message| content_text(&message["content"])).collect();
    let in_prompt = answers.iter().find(|answer| answer.is_in(prompt.join("\n").as_bytes()));
    let in_prompt = in_prompt
        .map(|answer| format!("the prompt holds what the solution puts in {}", answer.source));
    let unknown = || {
        if has_solution { "the workspace is too large to search" } else { NO_SOLUTION }.to_string()
    };
    let is_known = has_solution && (leak_in_workspace.is_some() || !has_workspace);
    probes.push(leak("the prompt", is_known.then_some(in_prompt).ok_or_else(unknown)));
    if has_workspace {
        probes.push(leak("the workspace", leak_in_workspace.ok_or_else(unknown)));
        probes.push(leak(
            "git history",
            if is_known { in_history.into_inner().unwrap() } else { Err(unknown()) },
        ));
    }

    let sound = has_solution && probes.iter().all(|finding| finding.status != Status::Failed);
    Ok(Report { task_id: planned.id.clone(), prompt_index: planned.index, sound, probes })
}
