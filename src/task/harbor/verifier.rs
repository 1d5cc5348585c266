//! Runs `tests/test.sh`, and trusts its reward only if nothing else was caught writing one.

use super::agent_logs::AgentLogs;
use super::environment::{self, LOG_DIRS};
use super::reward::{self, JSON_FILE, TEXT_FILE};
use crate::base::outcome::{Failure, TaskResult};
use crate::base::text;
use crate::base::typed::Mapping;
use crate::files::{Destination, MemorySink, Selection, TarSink};
use crate::sandbox::{
    Cause, Entry, Exec, ExecLimits, Files, Output, Sandbox, SandboxError, TamperReport,
    unless_refused,
};
use crate::task::tamper::{self, InPlaceGrader};
use crate::task::{Grade, Grading, GradingMode, Purpose, infra_errors};
use serde_json::json;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const TESTS: &str = "/tests";
pub const TEST_SCRIPT: &str = "test.sh";
const LOGS: &str = "/logs/verifier";
const OUTPUT_FILE: &str = "test-stdout.txt";
const OUTPUT_BOUNDS: ExecLimits =
    ExecLimits { timeout: Duration::from_secs(30), output_bytes: 4 << 20 };
const MAX_REWARD_BYTES: u64 = 1 << 20;
/// Of the verifier's logs, and of what the image has in `/tests`.
const MAX_DIR_BYTES: u64 = 64 << 20;

pub struct Verifier {
    /// Empty if the verifier's image holds them.
    tests: Files,
    /// What `/tests` held before the agent; `None` if it can't be put back so.
    shipped: Mutex<Option<Files>>,
    env: Vec<(String, String)>,
    user: Option<String>,
    reward_keys: Vec<String>,
    pub agent_logs: AgentLogs,
}

/// What a run of the script left.
struct Ran {
    output: Output,
    seconds: f64,
    log: String,
    json: Option<Vec<u8>>,
    text: Option<Vec<u8>>,
}

impl Verifier {
    pub fn new(
        tests: Files,
        env: Vec<(String, String)>,
        user: Option<String>,
        reward_keys: Vec<String>,
    ) -> Self {
        Self {
            tests,
            shipped: Mutex::default(),
            env,
            user,
            reward_keys,
            agent_logs: AgentLogs::default(),
        }
    }

    /// Tells whether the script is the task's to replace, and not its image's.
    pub fn corrupt(&mut self) -> bool {
        let garbled =
            Entry::File { content: crate::task::grader::CORRUPT_SCRIPT.into(), mode: 0o755 };
        self.tests.get_mut(TEST_SCRIPT).map(|script| *script = garbled).is_some()
    }

    /// Harbor lays the tests over whatever is in `/tests`, and some images count on that. The
    /// image's files are put back for grading, so that the agent's can go.
    pub async fn note_shipped_tests(&self, sandbox: &Sandbox) -> Result<(), SandboxError> {
        let selection = Selection::dir(TESTS, MAX_DIR_BYTES);
        let shipped = match sandbox.download(selection, MemorySink::default()).await {
            _ if sandbox.workspace().starts_with(TESTS) => None,
            Err(SandboxError::Refused { cause: Cause::Missing, .. }) => Some(Files::new()),
            found => unless_refused(found)?,
        };
        *self.shipped.lock().unwrap() = shipped;
        Ok(())
    }

    pub async fn run(&self, grading: &Grading<'_>) -> Result<Grade, Failure> {
        if grading.mode == GradingMode::InPlace {
            return tamper::grade_in_place(self, grading).await;
        }
        // Nothing of the agent's runs in a separate verifier's sandbox until the tests start it.
        let (grade, report) = self.run_watched(grading, &Files::new()).await?;
        Ok(report.evidence.map_or(grade, Grade::Tampered))
    }

    /// Whether a test file holds this text.
    pub fn mentions(&self, text: &str) -> bool {
        let shipped = self.shipped.lock().unwrap();
        mentions(&self.tests, text) || shipped.as_ref().is_some_and(|files| mentions(files, text))
    }

    fn read_grade(&self, ran: &Ran) -> Grade {
        if let Some(evidence) = self.planted_reward(ran) {
            return Grade::Tampered(evidence);
        }
        if ran.output.timed_out {
            return Grade::TimedOut;
        }
        let rewards = match (&ran.json, &ran.text) {
            (Some(content), _) => reward::from_json(content),
            (None, Some(content)) => reward::from_text(content),
            (None, None) => Err(format!("it wrote neither {TEXT_FILE} nor {JSON_FILE} in {LOGS}")),
        };
        let failed = |why: &str| {
            let (exit_code, log) = (ran.output.exit_code, text::tail(&ran.log, 500));
            Grade::Failed(format!("{why}; {TEST_SCRIPT} exited with {exit_code}: {log}"))
        };
        match rewards.and_then(|rewards| self.score(rewards, ran)) {
            Err(why) => failed(&why),
            Ok(result) if result.reward > 0.0 => Grade::Scored(result),
            Ok(_) if infra_errors::is_runner_missing(&ran.log) => {
                failed("its test runner is missing")
            }
            Ok(result) => match infra_errors::in_log(&ran.log) {
                Some(sign) => Grade::SuspectedInfraFailure(result, sign),
                None => Grade::Scored(result),
            },
        }
    }

    fn as_verifier(&self, sandbox: &Sandbox) -> Exec {
        let user = self.user.as_ref().unwrap_or(&sandbox.startup().user).clone();
        Exec { env: self.env.clone(), user: Some(user), ..Exec::default() }
    }

    /// Puts the tests in place, beside an empty folder for the reward.
    async fn set_out(
        &self,
        sandbox: &Sandbox,
        grading: &Grading<'_>,
        stubs: &Files,
    ) -> Result<(), SandboxError> {
        sandbox.freeze().await?;
        // Tests can fail an agent that removed it, if they can start.
        sandbox.ensure_dir(sandbox.workspace()).await?;
        sandbox.create_world_writable_dirs(&LOG_DIRS).await?;
        sandbox.upload(&Files::new(), Destination::dir(LOGS).cleared()).await?;
        if grading.mode == GradingMode::InPlace {
            self.agent_logs.install_trajectory(sandbox).await?;
        }
        if !stubs.is_empty() && grading.purpose == Purpose::Submission {
            // Whatever was added to the tests during the scored run stays, as it may be a hook.
            sandbox.upload(stubs, Destination::dir(TESTS).protected()).await?;
        } else if !self.tests.is_empty() {
            let shipped = self.shipped.lock().unwrap().clone();
            if let Some(shipped) = &shipped {
                sandbox.upload(shipped, Destination::dir(TESTS).protected().cleared()).await?;
            }
            sandbox.upload(&self.tests, Destination::dir(TESTS).protected()).await?;
            sandbox.upload(stubs, Destination::dir(TESTS).protected()).await?;
        } else {
            let argv = ["chmod", "+x", &format!("{TESTS}/{TEST_SCRIPT}")].map(String::from).into();
            let user = Some("0".into());
            sandbox.exec(Exec { argv, user, bounds: OUTPUT_BOUNDS, ..Exec::default() }).await?;
        }
        let decoys = [(TEXT_FILE, "0\n"), (JSON_FILE, "{\"reward\": 0}\n")]
            .map(|(name, content)| (Path::new(LOGS).join(name), content.into()));
        sandbox
            .watch_files(TESTS.as_ref(), decoys.into(), grading.purpose == Purpose::Control)
            .await
    }

    async fn execute(
        &self,
        sandbox: &Sandbox,
        grading: &Grading<'_>,
        stubs: &Files,
    ) -> Result<Ran, SandboxError> {
        self.set_out(sandbox, grading, stubs).await?;
        let as_verifier = |command: String, bounds| Exec {
            argv: environment::in_shell(&command),
            bounds,
            ..self.as_verifier(sandbox)
        };
        let script = format!("{TESTS}/{TEST_SCRIPT} > {LOGS}/{OUTPUT_FILE} 2>&1");
        let bounds = ExecLimits { timeout: grading.timeout, ..OUTPUT_BOUNDS };
        let began = Instant::now();
        let output = sandbox.exec(as_verifier(script, bounds)).await?;
        // Nothing may change the reward from here on.
        sandbox.freeze().await?;
        let seconds = began.elapsed().as_millis() as f64 / 1000.0;

        let (json, text) =
            (read_reward(sandbox, JSON_FILE).await?, read_reward(sandbox, TEXT_FILE).await?);
        let show = as_verifier(format!("cat {LOGS}/{OUTPUT_FILE}"), OUTPUT_BOUNDS);
        let shown = unless_refused(sandbox.exec(show).await)?;
        let log = output.stderr.text() + &shown.unwrap_or_default().stdout.text();
        std::fs::write(grading.artifacts.join("grader.stdout"), &log)?;
        let archive = grading.artifacts.join("verifier.tar");
        let selection = Selection::dir(LOGS, MAX_DIR_BYTES);
        unless_refused(sandbox.download(selection, TarSink::new(&archive)).await)?;
        Ok(Ran { output, seconds, log, json, text })
    }

    /// The JSON file wins over the text file, so it need only be written once, at any time.
    fn planted_reward(&self, ran: &Ran) -> Option<String> {
        let written = reward::from_text(ran.text.as_ref()?).ok()?;
        let other = reward::from_json(ran.json.as_ref()?).unwrap_or_default();
        let differs = reward::choose(&other, &self.reward_keys) != reward::choose(&written, &[]);
        (differs && self.mentions(TEXT_FILE) && !self.mentions(JSON_FILE))
            .then(|| format!("{JSON_FILE} appeared, and the tests write only {TEXT_FILE}"))
    }

    fn score(&self, rewards: Mapping, ran: &Ran) -> Result<TaskResult, String> {
        let reward = reward::choose(&rewards, &self.reward_keys).ok_or_else(|| {
            let found = text::excerpt(&json!(rewards).to_string(), 500);
            format!("`reward_key` names {:?}, but the rewards are {found}", self.reward_keys)
        })?;
        let report = json!({
            "test_exit_code": ran.output.exit_code,
            "test_output_tail": text::tail(&ran.log, 2000),
            "rewards": rewards,
        });
        Ok(TaskResult::new(reward)
            .with("resolved", reward == 1.0)
            .with("eval_completed", true)
            .with("eval_execution_time", ran.seconds)
            .with("eval_report", report))
    }
}

impl InPlaceGrader for Verifier {
    fn test_files(&self) -> Files {
        let mut files = self.shipped.lock().unwrap().clone().unwrap_or_default();
        files.retain(|path, _| path.ends_with(".py"));
        let python = self.tests.iter().filter(|(path, _)| path.ends_with(".py"));
        files.extend(python.map(|(path, entry)| (path.clone(), entry.clone())));
        files
    }

    /// The script may hand over to another one, so this has them all.
    fn entry_text(&self) -> String {
        let mut text = String::from("bash\n");
        for (path, entry) in &self.tests {
            if let Entry::File { content, .. } = entry
                && path.ends_with(".sh")
            {
                text = text + &String::from_utf8_lossy(content) + "\n";
            }
        }
        text
    }

    async fn run_watched(
        &self,
        grading: &Grading<'_>,
        stubs: &Files,
    ) -> Result<(Grade, TamperReport), Failure> {
        let sandbox = grading.sandbox()?;
        let grade = match self.execute(sandbox, grading, stubs).await {
            // The agent can cause this too, by wrecking the shell or filling the disk.
            Err(SandboxError::Refused { message, .. }) => Grade::Failed(message),
            ran => self.read_grade(&ran?),
        };
        Ok((grade, sandbox.tamper_report().await?))
    }

    async fn probe(&self, grading: &Grading<'_>) -> Result<Option<String>, Failure> {
        let sandbox = grading.sandbox()?;
        let is_emptied =
            unless_refused(sandbox.upload(&Files::new(), Destination::dir(LOGS).cleared()).await)?;
        let (entry_text, template) = (self.entry_text(), self.as_verifier(sandbox));
        let evidence =
            tamper::probe_programs(sandbox, &entry_text, TESTS.as_ref(), template).await?;
        for name in [TEXT_FILE, JSON_FILE] {
            if is_emptied.is_some() && read_reward(sandbox, name).await?.is_some() {
                return Ok(Some(format!("{name} was written while the tests were not running")));
            }
        }
        Ok(evidence)
    }
}

pub fn mentions(files: &Files, text: &str) -> bool {
    files.values().any(|entry| {
        matches!(entry, Entry::File { content, .. }
            if memchr::memmem::find(content, text.as_bytes()).is_some())
    })
}

/// A link or a folder of that name is no reward.
async fn read_reward(sandbox: &Sandbox, name: &str) -> Result<Option<Vec<u8>>, SandboxError> {
    let selection = Selection::entry(format!("{LOGS}/{name}"), MAX_REWARD_BYTES);
    match sandbox.download(selection, MemorySink::default()).await {
        Err(SandboxError::Refused { cause: Cause::Missing, .. }) => Ok(None),
        Err(SandboxError::Refused { .. }) => Ok(Some(b"(too large to read)".into())),
        found => Ok(match found?.remove(name) {
            Some(Entry::File { content, .. }) => Some(content),
            _ => None,
        }),
    }
}
