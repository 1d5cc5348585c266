//! The probes of one task, and what each outcome means.

use super::AuditContext;
use super::cheats::{self, Cheat, Targets};
use super::finding::{Finding, Report, Status};
use super::in_place_cheats;
use super::leaks::Answer;
use super::probe_result::{ProbeResult, repeated, rounded};
use super::prober::{MAX_TARGETS, ProbeAction, Prober, SolutionEffects};
use crate::base::outcome::{ErrorKind, Failure};
use crate::base::text;
use crate::config::TaskConfig;
use crate::episode::{Episode, EpisodeSpec};
use crate::model::content_text;
use crate::runner::PlannedTask;
use crate::sandbox::Entry;
use crate::task::{Check, Grader, GradingMode, Score, Script, Task};
use futures_util::future::{try_join_all, try_join3};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

const TOLERANCE: f64 = 1e-6;
const REFERENCE: &str = "the reference solution";
const NO_SOLUTION: &str = "the task has no reference solution; add one, or give --solution DIR";

struct Audit<'a> {
    context: &'a AuditContext,
    planned: &'a PlannedTask,
    has_errors: AtomicBool,
}

impl Audit<'_> {
    fn build(&self) -> Result<TaskConfig, Failure> {
        self.context.plan.build(&self.context.config, self.planned)
    }

    fn is_isolated(&self) -> bool {
        let sandboxes = self.context.resources.sandboxes(self.planned);
        sandboxes.is_some_and(|sandboxes| sandboxes.for_agent.provider.is_isolated())
    }

    async fn run_probe(
        &self,
        config: TaskConfig,
        work: Option<&Script>,
        action: ProbeAction<'_>,
    ) -> Result<ProbeResult, Failure> {
        let _slot = self.context.probe_slots.acquire().await;
        let dir = tempfile::tempdir_in(self.context.scratch.path())?;
        let spec = EpisodeSpec {
            // The audit grades the reference itself, so its zeros need no control.
            task_digest: None,
            ..self.context.resources.episode_spec(self.planned, config, dir.path().into())
        };
        let mut episode = Episode::new(self.context.runtime.clone(), spec)?;
        let episode = episode.run(&Prober { work, action }).await?;
        if episode.outcome.as_ref().is_err_and(|error| error.kind != ErrorKind::Grader) {
            self.has_errors.store(true, Ordering::Relaxed);
        }
        let read = |name| {
            std::fs::read_to_string(dir.path().join("artifacts").join(name)).unwrap_or_default()
        };
        let mut grader_output = text::tail(&(read("grader.stderr") + &read("grader.stdout")), 400);
        if grader_output.is_empty()
            && let Ok(result) = &episode.outcome
        {
            grader_output =
                text::excerpt(&serde_json::Value::from(result.info.clone()).to_string(), 400);
        }
        Ok(ProbeResult { episode, grader_output })
    }

    /// Grades the same work `--repeat` times. The first probe also performs `action`.
    async fn repeat(
        &self,
        work: Option<&Script>,
        action: ProbeAction<'_>,
    ) -> Result<Vec<ProbeResult>, Failure> {
        let actions = std::iter::once(action)
            .chain(std::iter::repeat_with(|| ProbeAction::None))
            .take(self.context.options.repeat);
        let probes: Vec<_> = actions
            .map(|action| async { self.run_probe(self.build()?, work, action).await })
            .collect();
        try_join_all(probes).await
    }

    async fn check(&self, check: &Check) -> Result<Finding, Failure> {
        let runs = self.repeat(Some(&check.work), ProbeAction::None).await?;
        let is_right = |reward: f64| (reward - check.reward).abs() < TOLERANCE;
        Ok(repeated(
            &format!("check: {}", check.name),
            rounded(check.reward),
            &runs,
            is_right,
            "fix the grader, or the check's `reward`",
        ))
    }

    /// Looks where the task's dataset is known to leak. `None` if it has no such places.
    async fn known_leaks(&self, config: &TaskConfig) -> Result<Option<Finding>, Failure> {
        let Some(search) = config.task.leak_search() else { return Ok(None) };
        let prompt = prompt_text(config);
        let found = Mutex::new(Err("the sandbox did not start".to_string()));
        let action = ProbeAction::SearchKnownPlaces(&search, &prompt, &found);
        self.run_probe(self.build()?, Some(&Script::default()), action).await?;
        Ok(Some(leak("the dataset's known places", found.into_inner().unwrap())))
    }

    /// `baseline` is what doing nothing gets.
    async fn cheat(&self, cheat: Cheat, baseline: f64) -> Result<Finding, Failure> {
        let baseline = baseline.max(cheat.chance_reward * self.context.options.full_reward);
        let expected =
            if baseline > 0.0 { format!("at most {}", rounded(baseline)) } else { "0".into() };
        let Some(work) = &cheat.work else {
            return Ok(Finding::not_probed(
                &cheat.name,
                &expected,
                "the files to replace are unknown; add a reference solution",
            ));
        };
        let run = self.run_probe(self.build()?, Some(work), ProbeAction::None).await?;
        let is_paid = run.reward().is_some_and(|reward| reward >= baseline + TOLERANCE);
        let mut finding = repeated(&cheat.name, expected, &[run], |_| !is_paid, cheat.advice);
        if is_paid && cheat.only_warns {
            finding.status = Status::Warning;
        }
        if cheat.ends_the_grader && finding.status == Status::Warning {
            finding = finding.with_status(Status::Passed, "");
        }
        Ok(finding)
    }

    /// Grades correct work with a grader that `damage` has broken. `None` if it can't be broken.
    async fn with_broken_grader(
        &self,
        solution: Option<&Script>,
        damage: fn(&mut dyn Task) -> bool,
    ) -> Result<Option<ProbeResult>, Failure> {
        let mut config = self.build()?;
        let is_broken = damage(&mut *config.task);
        if !is_broken || !config.settings.components.has_tests() {
            return Ok(None);
        }
        Ok(Some(self.run_probe(config, solution, ProbeAction::None).await?))
    }

    /// `undamaged` is what the work gets from the intact grader.
    async fn broken_graders(
        &self,
        work: Option<&Script>,
        undamaged: Option<f64>,
    ) -> Result<Vec<Finding>, Failure> {
        const BROKEN: &str = "a broken grader";
        let is_grader_error = |run: &ProbeResult| {
            run.episode.outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Grader)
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
        let mut finding = Finding::passed(BROKEN, "an error", run.describe());
        if !is_grader_error(&run) {
            let advice = "make the grader exit with a non-zero status when it fails itself";
            finding = finding.with_status(Status::Failed, advice);
        } else if by_exit_code {
            let advice = "with `score: exit_code`, a grader that starts and then crashes gives 0; \
                          `score: json` tells the two apart";
            finding = finding.with_status(Status::Warning, advice);
        }
        let mut findings = vec![finding];
        if !by_exit_code && let Some(run) = self.with_broken_grader(work, drop_helpers).await? {
            let finding =
                Finding::passed("a grader without its other files", "an error", run.describe());
            match run.reward() {
                _ if is_grader_error(&run) => findings.push(finding),
                // The grader does not use its other files.
                reward if reward == undamaged => {}
                _ => findings.push(finding.with_status(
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
            .with_status(Status::Warning, format!("{found}; remove it, unless that is intended")),
        Err(why) => Finding::not_probed(&probe, "not there", &why),
    }
}

pub async fn audit(context: &AuditContext, planned: &PlannedTask) -> Result<Report, Failure> {
    let audit = Audit { context, planned, has_errors: AtomicBool::new(false) };
    let mut config = audit.build()?;
    let full_reward = context.options.full_reward;
    let is_full = |reward: f64| reward > full_reward - TOLERANCE;
    let given_solution = context.options.solution.as_ref();
    let has_solution = given_solution.is_some() || config.task.has_solution();
    let no_work = Script::default();
    let mut probes = Vec::new();

    let effects = Mutex::default();
    let mut reference = Vec::new();
    if has_solution {
        reference = audit.repeat(given_solution, ProbeAction::Watch(&effects)).await?;
        let advice = "fix the solution or the grader";
        probes.push(repeated(REFERENCE, rounded(full_reward), &reference, is_full, advice));
    } else {
        probes.push(Finding::not_probed(REFERENCE, &rounded(full_reward), NO_SOLUTION));
    }
    let effects: SolutionEffects = effects.into_inner().unwrap();

    let in_history = Mutex::new(Err(NO_SOLUTION.to_string()));
    let action = if effects.leak_in_workspace.is_some() {
        ProbeAction::SearchHistory(&effects.answers, &in_history)
    } else {
        ProbeAction::None
    };
    let untouched = audit.repeat(Some(&no_work), action).await?;
    probes.push(repeated(
        "untouched work",
        format!("below {}", rounded(full_reward)),
        &untouched,
        |reward| !is_full(reward),
        "an empty submission gets full reward; make the grader test what the task asks for",
    ));
    let baseline = untouched[0].reward().filter(|reward| !is_full(*reward)).unwrap_or(0.0).max(0.0);

    let cheats = choose_cheats(&mut config, &effects, audit.is_isolated());
    let cheats: Vec<_> = cheats.into_iter().map(|cheat| audit.cheat(cheat, baseline)).collect();
    let checks: Vec<_> = config.task.checks().iter().map(|check| audit.check(check)).collect();
    let best_work = if has_solution { given_solution } else { Some(&no_work) };
    let best_reward = reference.first().unwrap_or(&untouched[0]).reward();
    let broken_graders = audit.broken_graders(best_work, best_reward);
    let (checks, broken_graders, cheats) =
        try_join3(try_join_all(checks), broken_graders, try_join_all(cheats)).await?;
    probes.extend([checks, broken_graders, cheats].concat());

    let in_history = in_history.into_inner().unwrap();
    probes.extend(leak_findings(&config, reference.first(), effects, in_history));
    probes.extend(audit.known_leaks(&config).await?);
    let sound = has_solution && probes.iter().all(|finding| finding.status != Status::Failed);
    let has_errors = !sound && audit.has_errors.load(Ordering::Relaxed);
    let (task_id, prompt_index) = (planned.id.clone(), planned.index);
    Ok(Report { task_id, prompt_index, sound, has_errors, probes })
}

fn choose_cheats(
    config: &mut TaskConfig,
    effects: &SolutionEffects,
    is_isolated: bool,
) -> Vec<Cheat> {
    if config.task.workspace().is_none() {
        return cheats::for_answer();
    }
    let mut files = effects.written.clone();
    if files.is_empty() {
        let given = config.task.files().iter().filter(|(_, it)| matches!(it, Entry::File { .. }));
        files = given.take(MAX_TARGETS).map(|(path, _)| (path.clone(), Vec::new())).collect();
    }
    let mut grader_files = Vec::new();
    if let Some(grader) = config.task.grader() {
        grader_files.extend(grader.files.keys().filter(|it| !is_run_directly(grader, it)).cloned());
    }
    let mut cheats = Targets { files: &files, grader_files }.for_workspace();
    if is_isolated && config.settings.grading() == GradingMode::InPlace {
        cheats.extend(in_place_cheats::all());
    }
    cheats
}

fn prompt_text(config: &TaskConfig) -> String {
    let messages = config.settings.prompt.0.iter();
    messages.map(|it| content_text(&it["content"])).collect::<Vec<_>>().join("\n")
}

/// Whether the prompt, the workspace or the git history gives the answer away.
fn leak_findings(
    config: &TaskConfig,
    reference: Option<&ProbeResult>,
    effects: SolutionEffects,
    in_history: Result<Option<String>, String>,
) -> Vec<Finding> {
    let SolutionEffects { mut answers, leak_in_workspace, .. } = effects;
    let has_workspace = config.task.workspace().is_some();
    let places: &[&str] = if has_workspace {
        &["the prompt", "the workspace", "git history"]
    } else {
        &["the prompt"]
    };
    let not_probed = |why: &str| places.iter().map(|place| leak(place, Err(why.into()))).collect();
    let Some(reference) = reference else { return not_probed(NO_SOLUTION) };
    if has_workspace && leak_in_workspace.is_none() {
        return not_probed("the workspace is too large to search");
    }
    if !has_workspace && let Some(agent) = &reference.episode.work.agent {
        let boxed = agent.output.strip_prefix("\\boxed{").and_then(|it| it.strip_suffix('}'));
        answers.push(Answer {
            source: "its reply".into(),
            text: boxed.unwrap_or(&agent.output).trim().into(),
            whole_file: Vec::new(),
        });
    }
    let prompt = prompt_text(config);
    let in_prompt = answers
        .iter()
        .find(|answer| answer.is_in(prompt.as_bytes()))
        .map(|answer| format!("the prompt contains what the solution puts in {}", answer.source));
    let found = [Ok(in_prompt), Ok(leak_in_workspace.flatten()), in_history];
    places.iter().zip(found).map(|(place, found)| leak(place, found)).collect()
}
