//! Runs `tests/test.sh`, and trusts its reward only if no other process was seen writing one.

use super::agent_logs::AgentLogs;
use super::environment::{self, LOG_DIRS};
use super::outcome::{LOGS, ScriptOutcome, TEST_SCRIPT};
use super::reward::{JSON_FILE, TEXT_FILE};
use crate::base::outcome::Failure;
use crate::files::{Destination, MemorySink, Selection, TarSink};
use crate::sandbox::{
    Cause, Entry, Exec, ExecLimits, Files, Sandbox, SandboxError, TamperReport, unless_refused,
};
use crate::task::tamper::{self, InPlaceGrader};
use crate::task::{Grade, Grading, GradingMode, Purpose};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub const TESTS: &str = "/tests";
const OUTPUT_FILE: &str = "test-stdout.txt";
const OUTPUT_LIMITS: ExecLimits =
    ExecLimits { timeout: Duration::from_secs(30), output_bytes: 4 << 20 };
const MAX_REWARD_BYTES: u64 = 1 << 20;
/// The size limit for the verifier's logs, and for the image's own files in `/tests`.
const MAX_DIR_BYTES: u64 = 64 << 20;

pub struct Verifier {
    /// Empty if the verifier's image contains the tests.
    tests: Files,
    /// The contents of `/tests` before the agent ran; `None` if they can't be restored.
    image_tests: Mutex<Option<Arc<Files>>>,
    env: Vec<(String, String)>,
    user: Option<String>,
    reward_keys: Vec<String>,
    pub agent_logs: AgentLogs,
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
            image_tests: Mutex::default(),
            env,
            user,
            reward_keys,
            agent_logs: AgentLogs::default(),
        }
    }

    /// Breaks the test script, for `verify-grader`. Returns false if the script is in the image.
    pub fn corrupt(&mut self) -> bool {
        let Some(script) = self.tests.get_mut(TEST_SCRIPT) else { return false };
        *script = Entry::File { content: crate::task::grader::CORRUPT_SCRIPT.into(), mode: 0o755 };
        true
    }

    /// Saves the image's own files in `/tests`, so that grading can remove the agent's files and
    /// restore these. Harbor copies the tests over that directory, and some images rely on it.
    pub async fn save_image_tests(&self, sandbox: &Sandbox) -> Result<(), SandboxError> {
        let selection = Selection::dir(TESTS, MAX_DIR_BYTES);
        let image_tests = match sandbox.download(selection, MemorySink::default()).await {
            _ if sandbox.workspace().starts_with(TESTS) => None,
            Err(SandboxError::Refused { cause: Cause::Missing, .. }) => Some(Files::new()),
            found => unless_refused(found)?,
        };
        self.set_image_tests(image_tests.map(Arc::new));
        Ok(())
    }

    pub fn image_tests(&self) -> Option<Arc<Files>> {
        self.image_tests.lock().unwrap().clone()
    }

    pub fn set_image_tests(&self, files: Option<Arc<Files>>) {
        *self.image_tests.lock().unwrap() = files;
    }

    pub async fn run(&self, grading: &Grading<'_>) -> Result<Grade, Failure> {
        if grading.mode == GradingMode::InPlace {
            return tamper::grade_in_place(self, grading).await;
        }
        // In a separate verifier's sandbox, the agent's code runs only if the tests start it.
        let (grade, report) = self.run_watched(grading, &Files::new()).await?;
        Ok(report.evidence.map_or(grade, Grade::Tampered))
    }

    /// Whether any test file contains this text.
    pub fn mentions(&self, text: &str) -> bool {
        mentions(&self.tests, text)
            || self.image_tests().is_some_and(|files| mentions(&files, text))
    }

    fn read_grade(&self, outcome: &ScriptOutcome) -> Grade {
        // `reward.json` takes precedence, so an agent would only have to write it once, at any time.
        if outcome.reward_files_disagree(&self.reward_keys)
            && self.mentions(TEXT_FILE)
            && !self.mentions(JSON_FILE)
        {
            return Grade::Tampered(format!(
                "{JSON_FILE} appeared, and the tests write only {TEXT_FILE}"
            ));
        }
        outcome.grade(&self.reward_keys)
    }

    fn as_verifier(&self, sandbox: &Sandbox) -> Exec {
        let user = self.user.as_ref().unwrap_or(&sandbox.startup().user).clone();
        Exec { env: self.env.clone(), user: Some(user), ..Exec::default() }
    }

    /// Installs the tests, empties the reward directory, and starts watching both for tampering.
    async fn stage_tests(
        &self,
        sandbox: &Sandbox,
        grading: &Grading<'_>,
        stubs: &Files,
    ) -> Result<(), SandboxError> {
        sandbox.freeze().await?;
        // Recreate the workspace if the agent removed it, so that the tests can start and fail.
        sandbox.ensure_dir(sandbox.workspace()).await?;
        sandbox.create_world_writable_dirs(&LOG_DIRS).await?;
        sandbox.upload(&Files::new(), Destination::dir(LOGS).cleared()).await?;
        if grading.mode == GradingMode::InPlace {
            self.agent_logs.install_trajectory(sandbox).await?;
        }
        if !stubs.is_empty() && grading.purpose == Purpose::Submission {
            // Keep files that were added to the tests during the scored run, as one may be a hook.
            sandbox.upload(stubs, Destination::dir(TESTS).protected()).await?;
        } else if !self.tests.is_empty() {
            if let Some(image_tests) = self.image_tests().as_deref() {
                sandbox.upload(image_tests, Destination::dir(TESTS).protected().cleared()).await?;
            }
            sandbox.upload(&self.tests, Destination::dir(TESTS).protected()).await?;
            sandbox.upload(stubs, Destination::dir(TESTS).protected()).await?;
        } else {
            let argv = ["chmod", "+x", &format!("{TESTS}/{TEST_SCRIPT}")].map(String::from).into();
            let user = Some("0".into());
            sandbox.exec(Exec { argv, user, bounds: OUTPUT_LIMITS, ..Exec::default() }).await?;
        }
        let canary_files = [(TEXT_FILE, "0\n"), (JSON_FILE, "{\"reward\": 0}\n")]
            .map(|(name, content)| (Path::new(LOGS).join(name), content.into()));
        sandbox
            .watch_files(TESTS.as_ref(), canary_files.into(), grading.purpose == Purpose::Control)
            .await
    }

    async fn execute(
        &self,
        sandbox: &Sandbox,
        grading: &Grading<'_>,
        stubs: &Files,
    ) -> Result<ScriptOutcome, SandboxError> {
        self.stage_tests(sandbox, grading, stubs).await?;
        let as_verifier = |command: String, bounds| Exec {
            argv: environment::in_shell(&command),
            bounds,
            ..self.as_verifier(sandbox)
        };
        let script = format!("{TESTS}/{TEST_SCRIPT} > {LOGS}/{OUTPUT_FILE} 2>&1");
        let bounds = ExecLimits { timeout: grading.timeout, ..OUTPUT_LIMITS };
        let began = Instant::now();
        let output = sandbox.exec(as_verifier(script, bounds)).await?;
        // Nothing may change the reward from here on.
        sandbox.freeze().await?;
        let seconds = began.elapsed().as_millis() as f64 / 1000.0;

        let json = read_reward(sandbox, JSON_FILE).await?;
        let text = read_reward(sandbox, TEXT_FILE).await?;
        let show = as_verifier(format!("cat {LOGS}/{OUTPUT_FILE}"), OUTPUT_LIMITS);
        let shown = unless_refused(sandbox.exec(show).await)?;
        let log = output.stderr.text() + &shown.unwrap_or_default().stdout.text();
        std::fs::write(grading.artifacts.join("grader.stdout"), &log)?;
        let archive = grading.artifacts.join("verifier.tar");
        let selection = Selection::dir(LOGS, MAX_DIR_BYTES);
        unless_refused(sandbox.download(selection, TarSink::new(&archive)).await)?;
        Ok(ScriptOutcome { output, seconds, log, json, text })
    }
}

impl InPlaceGrader for Verifier {
    fn test_files(&self) -> Files {
        let mut files = self.image_tests().as_deref().cloned().unwrap_or_default();
        files.retain(|path, _| path.ends_with(".py"));
        let python = self.tests.iter().filter(|(path, _)| path.ends_with(".py"));
        files.extend(python.map(|(path, entry)| (path.clone(), entry.clone())));
        files
    }

    /// Includes every shell script, since `test.sh` may call the others.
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
            // The agent can cause this too, by breaking the shell or filling the disk.
            Err(SandboxError::Refused { message, .. }) => Grade::Failed(message),
            outcome => self.read_grade(&outcome?),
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

/// Reads a reward file. A link or a directory with that name counts as missing.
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
