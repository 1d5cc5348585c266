//! The families, which share their settings and differ in how a row is read.

use super::harness::Harness;
use super::instance::Instance;
use super::sets;
use super::task::SweTask;
use crate::base::typed::{AtLeast, Invalid, Mapping, Seconds};
use crate::task::{Family, GradingMode, Prompt, Task, TaskSettings};
use serde::Deserialize;
use serde_json::Value;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const HARNESS_KEY: &str = "harness";
const DIGEST_KEY: &str = "harness_digest";
const THREADS_VARIABLE: &str = "OMP_NUM_THREADS";
/// The same default as for any sandbox.
const DEFAULT_CPUS: f64 = 2.0;

pub trait Variant {
    const FAMILY: &str;
}

macro_rules! variants {
    ($($variant:ident: $family:ident,)*) => {$(
        pub struct $variant;

        impl Variant for $variant {
            const FAMILY: &str = sets::$family;
        }
    )*};
}

variants! {
    Bench: BENCH,
    Multilingual: MULTILINGUAL,
    Rebench: REBENCH,
    Pro: PRO,
    Gym: GYM,
    Smith: SMITH,
    R2e: R2E,
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(bound = "")]
pub struct SweConfig<F> {
    /// Excludes the agent's changes to `conftest.py` and similar files from its submission.
    drop_suspicious_files: Option<bool>,
    #[serde(skip)]
    variant: PhantomData<F>,
}

impl<F: Variant> Family for SweConfig<F> {
    fn build(self, settings: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid> {
        build_task(F::FAMILY, None, self.drop_suspicious_files, settings)
    }
}

/// The keys of a family whose logs the maker's own code parses.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(bound = "")]
pub struct HarnessConfig<F> {
    /// Excludes the agent's changes to `conftest.py` and similar files from its submission.
    drop_suspicious_files: Option<bool>,
    /// The directory with the maker's log parsers, which run on the host.
    harness: Option<PathBuf>,
    /// The digest of those parsers. It is filled in, to be recorded with the run.
    #[serde(rename = "harness_digest")]
    _harness_digest: Option<String>,
    #[serde(skip)]
    variant: PhantomData<F>,
}

impl<F: Variant> Family for HarnessConfig<F> {
    const OPERATOR_KEYS: &[&str] = &[HARNESS_KEY, DIGEST_KEY];

    fn resolve_defaults(defaults: &mut Mapping, config_dir: &Path) -> Result<(), Invalid> {
        let Some(written) = defaults.get(HARNESS_KEY).and_then(Value::as_str) else {
            return Ok(());
        };
        let harness = open_harness(F::FAMILY, &config_dir.join(written))?;
        defaults.insert(HARNESS_KEY.into(), harness.dir().to_string_lossy().into());
        defaults.insert(DIGEST_KEY.into(), harness.digest().into());
        Ok(())
    }

    fn build(self, settings: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid> {
        let harness = self.harness.map(|dir| open_harness(F::FAMILY, &dir)).transpose()?;
        build_task(F::FAMILY, harness.as_ref(), self.drop_suspicious_files, settings)
    }
}

fn open_harness(family: &'static str, dir: &Path) -> Result<Arc<Harness>, Invalid> {
    Harness::open(family, dir).map_err(|error| Invalid::new(HARNESS_KEY, format!("{error:#}")))
}

fn build_task(
    family: &str,
    harness: Option<&Arc<Harness>>,
    drop_suspicious_files: Option<bool>,
    settings: &mut TaskSettings,
) -> Result<Box<dyn Task>, Invalid> {
    let instance = Instance::read_with(family, &settings.metadata, harness)
        .map_err(|invalid| invalid.under("metadata"))?;
    let sandbox = Arc::make_mut(&mut settings.sandbox);
    if !sandbox.image_is_required && (instance.names_image || sandbox.image.is_none()) {
        sandbox.image = Some(instance.image.clone());
        sandbox.image_is_required = true;
        sandbox.check().map_err(|invalid| invalid.under("metadata"))?;
    }
    // The official harness sets no limits, and these projects' builds are large.
    sandbox.memory_mb.get_or_insert(AtLeast(8192));
    sandbox.pids.get_or_insert(AtLeast(4096));
    // A CPU quota does not hide the host's cores, and one thread per core is very slow under a
    // quota. OpenMP, BLAS and `nproc` all follow this variable.
    if sandbox.env.0.iter().all(|(name, _)| name != THREADS_VARIABLE) {
        let threads = sandbox.cpus.unwrap_or(DEFAULT_CPUS).ceil();
        sandbox.env.0.push((THREADS_VARIABLE.into(), threads.to_string()));
    }
    settings.max_turns.get_or_insert(AtLeast(50));
    settings.verify_timeout.get_or_insert(Seconds::new(instance.verify_seconds.into()));
    settings.require_agent_success.get_or_insert(false);
    settings.grading_network.get_or_insert(instance.needs_network.into());
    if settings.prompt.0.is_empty() && !instance.problem_statement.trim().is_empty() {
        settings.prompt = Prompt::from_text(instance.problem_statement.clone());
    }
    let is_clean = settings.grading() == GradingMode::Clean;
    if drop_suspicious_files == Some(true) && !is_clean {
        return Err(Invalid::new("drop_suspicious_files", "this key requires `grading: clean`"));
    }
    Ok(Box::new(SweTask::new(
        instance,
        drop_suspicious_files.unwrap_or(is_clean),
        settings.grading(),
    )))
}
