//! `unirun export`: scored episodes as JSON lines to train on.

mod advantage;
mod chat;

pub use advantage::Advantage;

use crate::base::outcome::StopReason;
use crate::config::finite;
use crate::model::{tokens, trace};
use crate::results::{self, EpisodeId, EpisodeResult, Manifest};
use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use serde::Serialize;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum ExportFormat {
    /// Token ids with their mask and logprobs, for reinforcement learning
    Tokens,
    /// Messages and tools in the Chat Completions format, for fine-tuning
    Chat,
}

#[derive(Args)]
pub struct ExportOptions {
    /// The content of each line
    #[arg(long, value_enum, default_value = "tokens")]
    pub format: ExportFormat,
    /// How to compare a reward with the other scored samples of its task
    #[arg(long, value_enum, default_value = "standardized")]
    pub advantage: Advantage,
    /// Export only episodes with at least this reward; the others still count in their groups
    #[arg(long, value_name = "REWARD", allow_negative_numbers = true, value_parser = finite)]
    pub min_reward: Option<f64>,
    /// Skip groups whose rewards are all equal
    #[arg(long)]
    pub skip_zero_variance: bool,
}

/// Counts of the exported and skipped episodes.
#[derive(Default)]
pub struct ExportCounts {
    pub lines: usize,
    pub exported: usize,
    pub errors: usize,
    pub filtered: usize,
    /// Scored episodes with no model reply.
    pub silent: usize,
    /// Scored episodes whose replies can't be exported.
    pub unusable: usize,
    /// The first unusable episode, and the reason.
    pub first_unusable: Option<String>,
    pub groups: usize,
    pub zero_variance_groups: usize,
}

#[derive(Serialize)]
struct ScoredEpisode {
    #[serde(flatten)]
    id: EpisodeId,
    reward: f64,
    accuracy: Option<f64>,
    stop_reason: Option<StopReason>,
    turns: u32,
}

/// The fields that all lines of an episode share.
#[derive(Serialize)]
struct EpisodeFields<'a> {
    run: Cow<'a, str>,
    #[serde(flatten)]
    episode: &'a ScoredEpisode,
    advantage: f64,
    group_size: usize,
}

#[derive(Serialize)]
struct ExportLine<'a, T> {
    #[serde(flatten)]
    fields: &'a EpisodeFields<'a>,
    sequence_index: usize,
    sequence_count: usize,
    #[serde(flatten)]
    content: T,
}

/// Returns `path` if it is a run directory, or else the runs inside it, as `serve` writes them.
pub fn runs_in(path: &Path) -> Result<Vec<PathBuf>> {
    let entries = path.read_dir().with_context(|| format!("can't read {}", path.display()))?;
    if Manifest::read(path)?.is_some() {
        return Ok(vec![path.into()]);
    }
    let mut runs = Vec::new();
    for entry in entries {
        let inner = entry?.path();
        if inner.is_dir() && Manifest::read(&inner)?.is_some() {
            runs.push(inner);
        }
    }
    ensure!(
        !runs.is_empty(),
        "{} is not a run directory, and does not contain one",
        path.display()
    );
    runs.sort();
    Ok(runs)
}

pub struct Export<'a> {
    pub options: &'a ExportOptions,
    pub out: &'a mut dyn Write,
    pub tally: ExportCounts,
}

impl Export<'_> {
    /// A group is the scored samples of one task in one run, or of one row in one request.
    pub fn add_run(&mut self, run: &Path) -> Result<()> {
        let mut groups = BTreeMap::<_, Vec<ScoredEpisode>>::new();
        results::stored_results(run, |result| {
            let Some(reward) = result.reward else {
                self.tally.errors += 1;
                return Ok(());
            };
            let EpisodeResult { id, accuracy, stop_reason, turns, .. } = result;
            let group = groups.entry((id.task_id.clone(), id.group.clone())).or_default();
            group.push(ScoredEpisode { id, reward, accuracy, stop_reason, turns });
            Ok(())
        })?;
        let mut groups: Vec<_> = groups.into_values().collect();
        for group in &mut groups {
            group.sort_by_cached_key(|it| (it.id.stored_id.clone(), it.id.sample_index));
        }
        groups.sort_by_key(|group| group[0].id.prompt_index);
        groups.iter().try_for_each(|group| self.add_group(run, group))
    }

    fn add_group(&mut self, run: &Path, group: &[ScoredEpisode]) -> Result<()> {
        let options = self.options;
        let rewards: Vec<_> = group.iter().map(|episode| episode.reward).collect();
        let is_uniform = advantage::is_uniform(&rewards);
        self.tally.groups += 1;
        self.tally.zero_variance_groups += usize::from(is_uniform);
        for (episode, advantage) in group.iter().zip(options.advantage.of(&rewards)) {
            if (is_uniform && options.skip_zero_variance)
                || options.min_reward.is_some_and(|min| episode.reward < min)
            {
                self.tally.filtered += 1;
                continue;
            }
            let trace = episode.id.dir(run).join(trace::FILE_NAME);
            let fields = EpisodeFields {
                run: run.to_string_lossy(),
                episode,
                advantage,
                group_size: group.len(),
            };
            match options.format {
                ExportFormat::Tokens => {
                    self.add_episode(&fields, &trace, tokens::sequences(&trace))?
                }
                ExportFormat::Chat => {
                    self.add_episode(&fields, &trace, chat::transcripts(&trace))?
                }
            }
        }
        Ok(())
    }

    fn add_episode(
        &mut self,
        fields: &EpisodeFields<'_>,
        trace: &Path,
        read: io::Result<Result<Vec<impl Serialize>, String>>,
    ) -> io::Result<()> {
        let tally = &mut self.tally;
        let read = match read {
            Ok(_) if fields.episode.turns > 0 && !trace.exists() => {
                Err("the trace is missing".into())
            }
            Ok(read) => read,
            Err(error) => Err(format!("can't read the trace: {error}")),
        };
        let contents = match read {
            Ok(contents) => contents,
            Err(why) => {
                tally.unusable += 1;
                tally.first_unusable.get_or_insert_with(|| format!("{}: {why}", trace.display()));
                return Ok(());
            }
        };
        let sequence_count = contents.len();
        if sequence_count == 0 {
            tally.silent += 1;
        } else {
            tally.exported += 1;
        }
        tally.lines += sequence_count;
        for (sequence_index, content) in contents.into_iter().enumerate() {
            let line = ExportLine { fields, sequence_index, sequence_count, content };
            self.out.write_all(&serde_json::to_vec(&line)?)?;
            self.out.write_all(b"\n")?;
        }
        Ok(())
    }
}
