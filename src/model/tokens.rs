//! Joins the token ids that a server sampled into training sequences. Text is never tokenised here,
//! because that could give different ids than the model saw.

use super::routed_experts::RoutedExperts;
use super::trace::{self, Reply};
use super::weight_versions::{self, VersionSpan};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::io;
use std::path::Path;

/// Where vLLM, SGLang, streaming SGLang and AReno return the ids.
const PROMPT_IDS: [&str; 4] = [
    "/prompt_token_ids",
    "/choices/0/prompt_token_ids",
    "/sglext/input_ids",
    "/areno/input_tokens",
];
const SAMPLED_IDS: [&str; 4] = [
    "/choices/0/token_ids",
    "/choices/0/response_token_ids",
    "/sglext/output_ids/0",
    "/areno/response_tokens",
];

/// A model call that was answered.
#[derive(Serialize, schemars::JsonSchema)]
pub struct AnsweredCall {
    pub request: Value,
    /// The response in its non-streamed form.
    pub response: Value,
}

/// Reads the calls in a trace, skipping failed attempts.
pub fn calls(trace: &Path) -> io::Result<impl Iterator<Item = io::Result<AnsweredCall>> + use<>> {
    let parse = |Reply { request, response, .. }| {
        Some(AnsweredCall { request: serde_json::from_str(&request).ok()?, response })
    };
    Ok(trace::replies(trace)?.filter_map(move |call| call.map(parse).transpose()))
}

/// One call's tokens.
#[derive(Debug, Clone, PartialEq)]
struct Sample {
    prompt: Vec<u32>,
    ids: Vec<u32>,
    logprobs: Vec<f64>,
}

impl Sample {
    fn read(response: &Value) -> Result<Self, String> {
        let find = |places: [&str; 4], what: &str| {
            let found =
                places.iter().find_map(|at| response.pointer(at).filter(|it| !it.is_null()));
            let found = found.ok_or_else(|| {
                format!("the response has no {what} ids; set `agent.model.token_ids: true`, and use vLLM, SGLang or AReno with the Chat API")
            })?;
            Vec::<u32>::deserialize(found)
                .map_err(|_| format!("the response's {what} ids are not token ids"))
        };
        let prompt = find(PROMPT_IDS, "prompt")?;
        let ids = find(SAMPLED_IDS, "sampled")?;
        let logprobs: Option<Vec<_>> = match response["areno"]["response_logprobs"].as_array() {
            Some(numbers) => numbers.iter().map(Value::as_f64).collect(),
            None => {
                let entries = response["choices"][0]["logprobs"]["content"].as_array();
                entries.into_iter().flatten().map(|entry| entry["logprob"].as_f64()).collect()
            }
        };
        let logprobs = logprobs.ok_or("a logprob is not a number")?;

        let counted = response["usage"]["completion_tokens"].as_u64().map(|count| count as usize);
        let sampled = ids.len();
        if logprobs.len() != sampled {
            return Err(format!(
                "the response has {sampled} sampled ids and {} logprobs",
                logprobs.len()
            ));
        }
        if let Some(counted) = counted.filter(|counted| *counted != sampled) {
            return Err(format!(
                "the response has {sampled} sampled ids and counts {counted} tokens"
            ));
        }
        if prompt.is_empty() && sampled > 0 {
            return Err("the response's prompt ids are empty".into());
        }
        Ok(Self { prompt, ids, logprobs })
    }
}

#[derive(Debug, Default, PartialEq, Serialize, schemars::JsonSchema)]
pub struct Sequence {
    pub prompt_ids: Vec<u32>,
    /// The sampled tokens, and the prompt tokens between one call and the next.
    pub response_ids: Vec<u32>,
    /// 1 where a token was sampled.
    pub response_mask: Vec<u8>,
    /// 0 where a token was not sampled.
    pub response_logprobs: Vec<f64>,
    /// A `.npy` file in base64, with a row for each token of the prompt and response but the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routed_experts: Option<String>,
    /// Why the routed experts that the server gave are left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routed_experts_error: Option<String>,
    /// Spans of `response_ids`, which cover just the sampled tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight_versions: Option<Vec<VersionSpan>>,
    /// Why the weight versions that the server gave are left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight_versions_error: Option<String>,
}

impl Sequence {
    fn len(&self) -> usize {
        self.prompt_ids.len() + self.response_ids.len()
    }

    fn is_prefix_of(&self, prompt: &[u32]) -> bool {
        prompt.strip_prefix(&*self.prompt_ids).is_some_and(|it| it.starts_with(&self.response_ids))
    }

    fn extend(&mut self, sample: Sample) {
        self.response_ids.extend(&sample.prompt[self.len()..]);
        self.response_mask.resize(self.response_ids.len(), 0);
        self.response_logprobs.resize(self.response_ids.len(), 0.0);
        self.response_ids.extend(sample.ids);
        self.response_mask.resize(self.response_ids.len(), 1);
        self.response_logprobs.extend(sample.logprobs);
    }
}

/// Data that a sequence has only if each of its calls gave it, for just the right tokens.
#[derive(Default)]
enum Joined<T> {
    #[default]
    NoCalls,
    Absent,
    Present(T),
    Unusable(String),
}

impl<T> Joined<T> {
    /// Adds what reply `number` gave. `join` also gets the data of the earlier calls, if any.
    fn add(
        &mut self,
        number: usize,
        given: Result<Option<T>, String>,
        join: impl FnOnce(Option<T>, T) -> Result<T, String>,
    ) {
        let joined = match (std::mem::take(self), given) {
            (unusable @ Self::Unusable(_), _) => Ok(unusable),
            (_, Err(why)) => Err(why),
            (Self::NoCalls | Self::Absent, Ok(None)) => Ok(Self::Absent),
            (Self::NoCalls, Ok(Some(new))) => join(None, new).map(Self::Present),
            (Self::Present(old), Ok(Some(new))) => join(Some(old), new).map(Self::Present),
            (Self::Absent, Ok(Some(_))) => Err("the earlier replies had none".into()),
            (Self::Present(_), Ok(None)) => Err("the response has none".into()),
        };
        *self = joined.unwrap_or_else(|why| Self::Unusable(format!("reply {number}: {why}")));
    }

    /// Returns the data, or why it is unusable, or neither.
    fn into_parts(self) -> (Option<T>, Option<String>) {
        match self {
            Self::NoCalls | Self::Absent => (None, None),
            Self::Present(data) => (Some(data), None),
            Self::Unusable(why) => (None, Some(why)),
        }
    }
}

/// What only some servers give for a sequence.
#[derive(Default)]
struct ServerData {
    experts: Joined<RoutedExperts>,
    versions: Joined<Vec<VersionSpan>>,
}

impl ServerData {
    /// Adds reply `number`, whose `sampled` tokens are now the end of `sequence`.
    fn add(&mut self, number: usize, reply: &Reply, sampled: usize, sequence: &Sequence) {
        let experts = RoutedExperts::read(&reply.request, &reply.response, sequence.len());
        self.experts.add(number, experts, RoutedExperts::join);
        let offset = sequence.response_ids.len() - sampled;
        let versions = weight_versions::read(&reply.response, sampled, offset);
        self.versions.add(number, versions, |old, new| Ok([old.unwrap_or_default(), new].concat()));
    }

    fn store_in(self, sequence: &mut Sequence) {
        let (experts, error) = self.experts.into_parts();
        sequence.routed_experts = experts.as_ref().map(RoutedExperts::encode);
        sequence.routed_experts_error = error;
        (sequence.weight_versions, sequence.weight_versions_error) = self.versions.into_parts();
    }
}

/// Appends a call to the longest sequence that is a prefix of its prompt, or starts a new sequence.
/// The match may not be the latest sequence, because the calls of subagents interleave. Returns the
/// sequence's index, unless the call sampled nothing.
fn join(sequences: &mut Vec<Sequence>, sample: Sample) -> Option<usize> {
    if sample.ids.is_empty() {
        return None;
    }
    let candidates = (0..sequences.len()).filter(|&it| sequences[it].is_prefix_of(&sample.prompt));
    let index = candidates.max_by_key(|&it| sequences[it].len()).unwrap_or(sequences.len());
    if index == sequences.len() {
        sequences.push(Sequence { prompt_ids: sample.prompt.clone(), ..Sequence::default() });
    }
    sequences[index].extend(sample);
    Some(index)
}

/// Returns an episode's sequences, which contain each sampled token once. If any call's ids are
/// unusable, the inner error says why: the other calls alone are not the episode that was rewarded.
pub fn sequences(trace: &Path) -> io::Result<Result<Vec<Sequence>, String>> {
    let mut sequences = Vec::new();
    let mut server_data = Vec::new();
    for (reply, number) in trace::replies(trace)?.zip(1..) {
        let reply = reply?;
        let sample = match Sample::read(&reply.response) {
            Ok(sample) => sample,
            Err(why) => return Ok(Err(format!("reply {number}: {why}"))),
        };
        let sampled = sample.ids.len();
        if let Some(index) = join(&mut sequences, sample) {
            server_data.resize_with(sequences.len(), ServerData::default);
            server_data[index].add(number, &reply, sampled, &sequences[index]);
        }
    }
    for (data, sequence) in server_data.into_iter().zip(&mut sequences) {
        data.store_in(sequence);
    }
    Ok(Ok(sequences))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use serde_json::json;

    fn logprobs() -> Value {
        json!({"content": [{"token": "a", "logprob": -0.5}, {"token": "b", "logprob": -2}]})
    }

    #[test]
    fn the_fields_of_each_server_are_read() {
        let responses = [
            json!({"prompt_token_ids": [1, 2], "choices": [{"token_ids": [3, 4], "logprobs": logprobs()}]}),
            json!({"prompt_token_ids": null, "choices": [
                {"prompt_token_ids": [1, 2], "response_token_ids": [3, 4], "logprobs": logprobs()}]}),
            json!({"sglext": {"input_ids": [1, 2], "output_ids": [[3, 4]]}, "choices": [{"logprobs": logprobs()}]}),
            json!({"areno": {"input_tokens": [1, 2], "response_tokens": [3, 4], "response_logprobs": [-0.5, -2]}}),
        ];
        let sample = Sample { prompt: vec![1, 2], ids: vec![3, 4], logprobs: vec![-0.5, -2.0] };
        for response in responses {
            assert_eq!(Sample::read(&response).as_ref(), Ok(&sample), "{response}");
        }
    }

    #[test]
    fn inconsistent_ids_are_rejected() {
        let good = json!({
            "prompt_token_ids": [1],
            "choices": [{"token_ids": [3, 4], "logprobs": logprobs()}],
            "usage": {"completion_tokens": 2},
        });
        for (place, value, why) in [
            ("/prompt_token_ids", json!(null), "no prompt ids"),
            ("/prompt_token_ids", json!([]), "prompt ids are empty"),
            ("/choices/0/token_ids", json!([3, -1]), "not token ids"),
            ("/choices/0/token_ids", json!([3]), "1 sampled ids and 2 logprobs"),
            ("/choices/0/logprobs", json!(null), "2 sampled ids and 0 logprobs"),
            ("/choices/0/logprobs/content/1/logprob", json!(null), "not a number"),
            ("/usage/completion_tokens", json!(3), "counts 3 tokens"),
        ] {
            let mut response = good.clone();
            *response.pointer_mut(place).unwrap() = value;
            assert!(Sample::read(&response).unwrap_err().contains(why), "{response}");
        }
    }

    /// Each sampled token's logprob, with the token and all that came before it.
    type Sampled = Vec<(f64, Vec<u32>)>;

    fn sampled_in(sequences: &[Sequence]) -> Sampled {
        let mut sampled = Sampled::new();
        for sequence in sequences {
            let Sequence { prompt_ids, response_ids, response_mask, response_logprobs, .. } =
                sequence;
            assert_eq!([response_mask.len(), response_logprobs.len()], [response_ids.len(); 2]);
            for (at, &logprob) in response_logprobs.iter().enumerate() {
                match response_mask[at] {
                    1 => sampled.push((logprob, [prompt_ids, &response_ids[..=at]].concat())),
                    mask => assert_eq!((mask, logprob), (0, 0.0)),
                }
            }
        }
        sampled.sort_by(|a, b| b.0.total_cmp(&a.0));
        sampled
    }

    /// Each step is an agent, how many tokens of its history it drops, what it adds, and the reply.
    fn simulate(steps: Vec<(usize, usize, Vec<u32>, Vec<u32>)>) -> (Vec<Sequence>, Sampled) {
        let mut histories = [vec![10], vec![11], vec![12]];
        let (mut sequences, mut sampled) = (Vec::new(), Sampled::new());
        for (agent, dropped, added, ids) in steps {
            let history = &mut histories[agent];
            history.truncate(history.len().saturating_sub(dropped));
            history.extend(added);
            let (prompt, mut logprobs) = (history.clone(), Vec::new());
            for &id in &ids {
                history.push(id);
                let logprob = *logprobs.push_mut(-1.0 - sampled.len() as f64);
                sampled.push((logprob, history.clone()));
            }
            join(&mut sequences, Sample { prompt, ids, logprobs });
        }
        (sequences, sampled)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn each_sampled_token_is_kept_once_after_just_what_the_model_saw(
            steps in vec((0..3usize, 0..4usize, vec(0..2u32, 0..3), vec(0..2u32, 0..3)), 0..12),
        ) {
            let (sequences, sampled) = simulate(steps);
            prop_assert_eq!(sampled_in(&sequences), sampled);
        }

        #[test]
        fn histories_that_only_grow_are_one_sequence_each_however_they_interleave(
            steps in vec((0..3usize, Just(0), vec(0..2u32, 0..3), vec(0..2u32, 1..3)), 0..12),
        ) {
            let agents: std::collections::HashSet<_> = steps.iter().map(|step| step.0).collect();
            prop_assert_eq!(simulate(steps).0.len(), agents.len());
        }
    }
}
