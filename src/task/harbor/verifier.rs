//! Runs `tests/test.sh`, and trusts its reward only if nothing else was caught writing one.

use super::environment::{self, LOG_FOLDERS};
use super::reward::{self, JSON_FILE, TEXT_FILE};
use crate::base::outcome::{ErrorKind, Failure, TaskResult};
use crate::base::text;
use crate::base::typed::Mapping;
use crate::sandbox::{
    Bounds, Cause, Entry, Exec, Files, Output, Sandbox, SandboxError, unless_refused,
};
use crate::task::{Grade, Grading, trouble};
use serde_json::json;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const TESTS: &str = "/tests";
pub const TEST_SCRIPT: &str = "test.sh";
const LOGS: &str = "/logs/verifier";
const OUTPUT_FILE: &str = "test-stdout.txt";
const OUTPUT_BOUNDS: Bounds = Bounds { timeout: Duration::from_secs(30), output_bytes: 4 << 20 };
const MAX_REWARD_BYTES: u64 = 1 << 20;
/// Of the verifier's logs, and of what the image has in `/tests`.
const MAX_FOLDER_BYTES: u64 = 64 << 20;

pub struct Verifier {
    /// Empty if the verifier's image holds them.
    tests: Files,
    /// What `/tests` held before the agent; `None` if it can't be put back so.
    shipped: Mutex<Option<Files>>,
    env: Vec<(String, String)>,
    user: Option<String>,
    reward_keys: Vec<String>,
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
        Self { tests, shipped: Mutex::default(), env, user, reward_keys }
    }

    /// Tells whether the script is the task's to replace, and not its image's.
    pub fn garble(&mut self) -> bool {
        let garbled = Entry::File { content: crate::task::grader::GARBLED.into(), mode: 0o755 };
        self.tests.get_mut(TEST_SCRIPT).map(|script| *script = garbled).is_some()
    }

    /// Harbor lays the tests over whatever is in `/tests`, and some images count on that. The
    /// image's files are put back for grading, so that the agent's can go.
    pub async fn note_shipped_tests(&self, sandbox: &Sandbox) -> Result<(), SandboxError> {
        let shipped = match sandbox.download_files(TESTS.as_ref(), None, MAX_FOLDER_BYTES).await {
            _ if sandbox.workspace().starts_with(TESTS) => None,
            Err(SandboxError::Refused { cause: Cause::Missing, .. }) => Some(Files::new()),
            found => unless_refused(found)?,
        };
        *self.shipped.lock().unwrap() = shipped;
        Ok(())
    }

    pub async fn run(&self, grading: &Grading<'_>) -> Result<Grade, Failure> {
        let sandbox = grading.sandbox()?;
        let ran = match self.execute(sandbox, grading).await {
            // The agent can cause this too, by wrecking the shell or filling the disk.
            Err(SandboxError::Refused { message, .. }) => {
                return Ok(sandbox
                    .tampering()
                    .await?
                    .map_or(Grade::Failed(message), Grade::Tampered));
            }
            ran => ran?,
        };
        if let Some(evidence) = sandbox.tampering().await?.or_else(|| self.planted_reward(&ran)) {
            return Ok(Grade::Tampered(evidence));
        }
        if ran.output.timed_out {
            return Ok(Grade::TimedOut);
        }
        let rewards = match (&ran.json, &ran.text) {
            (Some(content), _) => reward::from_json(content),
            (None, Some(content)) => reward::from_text(content),
            (None, None) => Err(format!("it wrote neither {TEXT_FILE} nor {JSON_FILE} in {LOGS}")),
        };
        match rewards {
            Ok(rewards) => {
                let result = self.score(rewards, &ran)?;
                Ok(match trouble::in_log(&ran.log).filter(|_| result.reward <= 0.0) {
                    Some(sign) => Grade::Doubtful(result, sign),
                    None => Grade::Scored(result),
                })
            }
            Err(why) => Ok(Grade::Failed(format!(
                "{why}; {TEST_SCRIPT} exited with {}: {}",
                ran.output.exit_code,
                text::ending(&ran.log, 500)
            ))),
        }
    }

    /// Puts the tests in place, beside an empty folder for the reward.
    async fn set_out(&self, sandbox: &Sandbox) -> Result<(), SandboxError> {
        sandbox.freeze().await?;
        // Tests can fail an agent that removed it, if they can start.
        sandbox.ensure_folder(sandbox.workspace()).await?;
        sandbox.open_folders(&LOG_FOLDERS).await?;
        sandbox.upload_fresh(LOGS.as_ref(), &Files::new()).await?;
        if !self.tests.is_empty() {
            let shipped = self.shipped.lock().unwrap().clone();
            if let Some(shipped) = &shipped {
                sandbox.install(TESTS.as_ref(), shipped, true).await?;
            }
            sandbox.install(TESTS.as_ref(), &self.tests, false).await?;
        } else {
            let argv = ["chmod", "+x", &format!("{TESTS}/{TEST_SCRIPT}")].map(String::from).into();
            let user = Some("0".into());
            sandbox.exec(Exec { argv, user, bounds: OUTPUT_BOUNDS, ..Exec::default() }).await?;
        }
        let decoys = [(TEXT_FILE, "0\n"), (JSON_FILE, "{\"reward\": 0}\n")]
            .map(|(name, content)| (Path::new(LOGS).join(name), content.into()));
        sandbox.guard_with_decoys(TESTS.as_ref(), decoys.into()).await
    }

    async fn execute(&self, sandbox: &Sandbox, grading: &Grading<'_>) -> Result<Ran, SandboxError> {
        self.set_out(sandbox).await?;
        let as_verifier = |command: String, bounds| Exec {
            argv: environment::in_shell(&command),
            env: self.env.clone(),
            user: Some(self.user.as_ref().unwrap_or(&sandbox.startup().user).clone()),
            bounds,
            ..Exec::default()
        };
        let script = format!("{TESTS}/{TEST_SCRIPT} > {LOGS}/{OUTPUT_FILE} 2>&1");
        let bounds = Bounds { timeout: grading.timeout, ..OUTPUT_BOUNDS };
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
        unless_refused(sandbox.save(LOGS.as_ref(), MAX_FOLDER_BYTES, &archive, |_| {}).await)?;
        Ok(Ran { output, seconds, log, json, text })
    }

    /// The JSON file wins over the text file, so it need only be written once, at any time.
    fn planted_reward(&self, ran: &Ran) -> Option<String> {
        let written = reward::from_text(ran.text.as_ref()?).ok()?;
        let other = reward::from_json(ran.json.as_ref()?).unwrap_or_default();
        let shipped = self.shipped.lock().unwrap();
        let mentions = |name: &str| {
            self.tests.values().chain(shipped.iter().flat_map(Files::values)).any(|entry| {
                matches!(entry, Entry::File { content, .. }
                    if memchr::memmem::find(content, name.as_bytes()).is_some())
            })
        };
        let differs = reward::choose(&other, &self.reward_keys) != reward::choose(&written, &[]);
        (differs && mentions(TEXT_FILE) && !mentions(JSON_FILE))
            .then(|| format!("{JSON_FILE} appeared, and the tests write only {TEXT_FILE}"))
    }

    fn score(&self, rewards: Mapping, ran: &Ran) -> Result<TaskResult, Failure> {
        let reward = reward::choose(&rewards, &self.reward_keys).ok_or_else(|| {
            let found = text::excerpt(&json!(rewards).to_string(), 500);
            let advice = "set `reward_key` to the one that counts, or to several to average";
            Failure::of(ErrorKind::Grader, format_args!("{JSON_FILE} holds {found}; {advice}"))
        })?;
        let report = json!({
            "test_exit_code": ran.output.exit_code,
            "test_output_tail": text::ending(&ran.log, 2000),
            "rewards": rewards,
        });
        Ok(TaskResult::new(reward)
            .with("resolved", reward == 1.0)
            .with("eval_completed", true)
            .with("eval_execution_time", ran.seconds)
            .with("eval_report", report))
    }
}

/// A link or a folder of that name is no reward.
async fn read_reward(sandbox: &Sandbox, name: &str) -> Result<Option<Vec<u8>>, SandboxError> {
    match sandbox.download_files(LOGS.as_ref(), Some(name), MAX_REWARD_BYTES).await {
        Err(SandboxError::Refused { cause: Cause::Missing, .. }) => Ok(None),
        Err(SandboxError::Refused { .. }) => Ok(Some(b"(too large to read)".into())),
        found => Ok(match found?.remove(name) {
            Some(Entry::File { content, .. }) => Some(content),
            _ => None,
        }),
    }
}
