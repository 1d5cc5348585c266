//! The three families, which differ only in where a row's script and parser come from.

use super::instance::{BENCH, Instance, MULTILINGUAL, REBENCH};
use super::task::SweTask;
use crate::base::typed::{AtLeast, Invalid, Seconds};
use crate::task::{Family, GradingMode, Prompt, Task, TaskSettings};
use serde::Deserialize;
use std::marker::PhantomData;
use std::sync::Arc;

const THREADS_VARIABLE: &str = "OMP_NUM_THREADS";
/// The same default as for any sandbox.
const DEFAULT_CPUS: f64 = 2.0;

pub trait Variant {
    const FAMILY: &str;
}

pub struct Bench;
pub struct Multilingual;
pub struct Rebench;

impl Variant for Bench {
    const FAMILY: &str = BENCH;
}

impl Variant for Multilingual {
    const FAMILY: &str = MULTILINGUAL;
}

impl Variant for Rebench {
    const FAMILY: &str = REBENCH;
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
        let instance = Instance::read(F::FAMILY, &settings.metadata)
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
        settings.verify_timeout.get_or_insert(Seconds::new(1800));
        settings.require_agent_success.get_or_insert(false);
        settings.grading_network.get_or_insert(true.into());
        if settings.prompt.0.is_empty() && !instance.problem_statement.trim().is_empty() {
            settings.prompt = Prompt::from_text(instance.problem_statement.clone());
        }
        let is_clean = settings.grading() == GradingMode::Clean;
        if self.drop_suspicious_files == Some(true) && !is_clean {
            return Err(Invalid::new(
                "drop_suspicious_files",
                "this key requires `grading: clean`",
            ));
        }
        Ok(Box::new(SweTask::new(
            instance,
            self.drop_suspicious_files.unwrap_or(is_clean),
            settings.grading(),
        )))
    }
}
