//! Does the agent's part of an episode, as the session's commands say.

use super::command::{
    CallRequest, CallResponse, Command, ForkRequest, ForkResponse, GradeSessionRequest, Reply,
};
use super::open::{self, SessionConfig};
use super::sandbox_access::{self, Unserved};
use crate::agent::{AgentContext, CallCounts, ToolLoop, metering};
use crate::base::outcome::{AgentResult, ErrorKind, Failure, StopReason};
use crate::base::typed::Count;
use crate::episode::{Driver, Episode, ForkError, ForkPoint};
use crate::model::{Budget, CallerTrace, Spent};
use crate::serve::error::{ApiError, Code};
use crate::tools::{Effect, Observation};
use async_trait::async_trait;
use serde_json::Value;
use std::fmt::Display;
use std::io::ErrorKind::NotFound;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::sleep;

/// The idle timeout while the service shuts down, so that an abandoned session does not delay that.
const DRAINING_IDLE_TIMEOUT: Duration = Duration::from_secs(30);

const DESTROYED: &str = "its sandbox ran out of memory or storage";

/// What a fork takes over from its parent.
#[derive(Clone)]
pub struct Inheritance {
    point: Arc<ForkPoint>,
    parent: String,
    prompt: Arc<[Value]>,
    spent: Spent,
    counts: CallCounts,
    trace: CallerTrace,
    /// The parent's trace file, if it has one yet.
    stored_trace: Option<Arc<[u8]>>,
}

pub struct Caller {
    config: SessionConfig,
    id: String,
    commands: mpsc::Receiver<Box<Command>>,
    inheritance: Option<Inheritance>,
    has_expired: bool,
    /// Set once an attempt has taken a command. Another attempt would not have its effects.
    has_begun: bool,
}

/// The agent's state in one episode.
struct Progress {
    tools: ToolLoop,
    /// With the list of the task's skills.
    prompt: Arc<[Value]>,
    trace: CallerTrace,
    /// Set once the model has finished, or has reached a limit.
    stop_reason: Option<StopReason>,
    /// What the model gave to `finish`.
    answer: Option<String>,
    forked_from: Option<String>,
}

#[async_trait]
impl Driver for Caller {
    async fn drive(&mut self, episode: &mut Episode) -> Result<(), Failure> {
        if self.has_begun {
            return Err(Failure::Storage("the session's submission is gone".into()));
        }
        let (mut progress, budget) = self.start(episode).await?;
        self.has_begun = true;
        let mut interrupted = None;
        let result = self.work(episode, &mut progress, &budget, &mut interrupted).await;
        let is_lost = result.is_err();
        episode.end_agent(result, &budget).await?;
        if is_lost {
            self.wait_for_grade(interrupted).await?;
        }
        Ok(())
    }
}

/// Answers a request that was running when the agent brought its sandbox down.
type Interrupted = Box<dyn FnOnce() + Send>;

impl Caller {
    pub(super) fn new(
        config: SessionConfig,
        id: String,
        commands: mpsc::Receiver<Box<Command>>,
        inheritance: Option<Inheritance>,
    ) -> Self {
        Self { config, id, commands, inheritance, has_expired: false, has_begun: false }
    }

    pub fn has_expired(&self) -> bool {
        self.has_expired
    }

    async fn start(&mut self, episode: &mut Episode) -> Result<(Progress, Budget), Failure> {
        match &self.inheritance {
            Some(inheritance) => episode.start_from(inheritance.point.clone()).await?,
            None => episode.start().await?,
        }
        let budget = episode.start_budget();
        let context = episode.agent_context(&budget, None);
        let mut tools = episode.config().agent.agent.tool_loop(context.sandbox.is_some());
        let prompt = match &self.inheritance {
            // The agent may have changed the skills since.
            Some(inheritance) => inheritance.prompt.clone(),
            None => tools.start(&context).await?.into(),
        };
        // Waiting for servers used none of the agent's time.
        let mut budget = episode.start_budget();
        let trace = CallerTrace::new(&prompt, &tools.toolbox.schemas());
        let mut progress =
            Progress { tools, prompt, trace, stop_reason: None, answer: None, forked_from: None };
        if let Some(inheritance) = self.inheritance.take() {
            if let Some(stored) = inheritance.stored_trace {
                std::fs::write(episode.trace_path(), stored)?;
            }
            budget = budget.after(inheritance.spent);
            progress.tools.counts = inheritance.counts;
            progress.trace = inheritance.trace;
            progress.forked_from = Some(inheritance.parent);
        }
        Ok((progress, budget))
    }

    /// Runs commands until one asks for the grade.
    async fn work(
        &mut self,
        episode: &mut Episode,
        progress: &mut Progress,
        budget: &Budget,
        interrupted: &mut Option<Interrupted>,
    ) -> Result<AgentResult, Failure> {
        loop {
            let context = episode.agent_context(budget, None);
            // As during a model call, only computing in the sandbox uses the agent's time.
            let idle = budget.wait_for_model();
            let command = metering::metered(context.sandbox, budget, self.next_command()).await?;
            drop(idle);
            progress.check_limits(budget);
            if let Some(reason) = progress.stop_reason
                && matches!(command, Command::Exec(..) | Command::Write(..) | Command::Fork(..))
            {
                command.reject(done(reason));
                continue;
            }
            match command {
                Command::Describe(reply) => {
                    let _ = reply
                        .send(Ok((progress.prompt.to_vec(), progress.tools.toolbox.schemas())));
                }
                Command::Call(request, reply) => {
                    let called = progress.call(&context, request).await;
                    respond(reply, called.map_err(Unserved::Failed), ended_call, interrupted)?;
                }
                Command::Exec(request, reply) => {
                    let ran = sandbox_access::exec(&context, request).await;
                    respond(reply, ran, destroyed, interrupted)?;
                }
                Command::Read(path, reply) => {
                    let read = sandbox_access::read(&context, &path).await;
                    respond(reply, read, destroyed, interrupted)?;
                }
                Command::Write(path, data, reply) => {
                    let written = sandbox_access::write(&context, &path, &data).await;
                    respond(reply, written, destroyed, interrupted)?;
                }
                Command::Fork(request, reply) => {
                    let _not_the_agents_time = budget.wait_for_model();
                    let forked = self.fork(episode, progress, budget, request).await;
                    respond(reply, forked, destroyed, interrupted)?;
                }
                Command::Grade(request, reply) => {
                    let _ = reply.send(Ok(()));
                    progress.tools.toolbox.close().await;
                    return progress.finish(&context, request);
                }
            }
        }
    }

    /// Once the agent has destroyed its sandbox, the episode is done and gets a zero.
    async fn wait_for_grade(&mut self, interrupted: Option<Interrupted>) -> Result<(), Failure> {
        if let Some(respond) = interrupted {
            respond();
        }
        loop {
            match self.next_command().await? {
                Command::Call(_, reply) => drop(reply.send(ended_call())),
                Command::Grade(_, reply) => {
                    let _ = reply.send(Ok(()));
                    return Ok(());
                }
                other => other.reject(done(DESTROYED)),
            }
        }
    }

    async fn next_command(&mut self) -> Result<Command, Failure> {
        let SessionConfig { service, idle_timeout, .. } = &self.config;
        let draining = async {
            service.shutdown.drain.cancelled().await;
            sleep(DRAINING_IDLE_TIMEOUT).await;
        };
        let cause = tokio::select! {
            biased;
            Some(command) = self.commands.recv() => return Ok(*command),
            () = sleep(*idle_timeout) => format!("no request came for {} s", idle_timeout.as_secs_f64()),
            () = draining => "it was idle while the service shut down".into(),
        };
        self.has_expired = true;
        // The caller stands in for the model.
        Err(Failure::of(ErrorKind::Model, format_args!("the session expired: {cause}")))
    }

    async fn fork(
        &self,
        episode: &mut Episode,
        progress: &mut Progress,
        budget: &Budget,
        request: ForkRequest,
    ) -> Result<ForkResponse, Unserved> {
        let cannot_fork =
            |why| Code::CannotFork.with(format_args!("can't fork the session: {why}"));
        if !episode.config().settings.extensions.mcp_servers.is_empty() {
            return Err(cannot_fork("a fork would not have the task's MCP servers".into()).into());
        }
        episode.check_forkable().map_err(cannot_fork)?;
        // Whatever can be refused comes first, since a fork ends the parent's processes.
        let (service, count) = (&self.config.service, request.count.map_or(1, Count::get));
        let mut queue_slots = service.reserve(count)?;
        let ids: Vec<_> = (0..count).map(|_| open::new_id()).collect();
        let jobs = ids.iter().map(|id| self.config.job(id)).collect::<Result<Vec<_>, _>>()?;
        let point = episode.fork().await.map_err(|error| match error {
            ForkError::Refused(why) => cannot_fork(why).into(),
            ForkError::Failed(failure) => Unserved::Failed(failure),
        })?;
        progress.tools.toolbox.forget_processes();
        let inheritance = Inheritance {
            point,
            parent: self.id.clone(),
            prompt: progress.prompt.clone(),
            spent: budget.spent(),
            counts: progress.tools.counts,
            trace: progress.trace.clone(),
            stored_trace: match std::fs::read(episode.trace_path()) {
                Err(error) if error.kind() == NotFound => None,
                stored => Some(stored?.into()),
            },
        };
        for (id, job) in ids.iter().zip(jobs) {
            let queue_slot = queue_slots.split(1).expect("there is one for each");
            let start = || Ok(self.config.spawn(job, queue_slot, Some(inheritance.clone())));
            service.sessions.get_or_start(id, start)?;
        }
        Ok(ForkResponse { ids })
    }
}

/// After a failure, the reply has to wait until it is known whether the agent caused it. If it did,
/// `interrupted` sends `if_destroyed`. If not, dropping it gives the request the episode's error.
fn respond<T: Send + 'static>(
    reply: Reply<T>,
    outcome: Result<T, Unserved>,
    if_destroyed: fn() -> Result<T, ApiError>,
    interrupted: &mut Option<Interrupted>,
) -> Result<(), Failure> {
    let response = match outcome {
        Ok(response) => Ok(response),
        Err(Unserved::Rejected(error)) => Err(error),
        Err(Unserved::Failed(failure)) => {
            *interrupted = Some(Box::new(move || drop(reply.send(if_destroyed()))));
            return Err(failure);
        }
    };
    let _ = reply.send(response);
    Ok(())
}

fn ended_call() -> Result<CallResponse, ApiError> {
    Ok(CallResponse::after_the_end())
}

fn destroyed<T>() -> Result<T, ApiError> {
    Err(done(DESTROYED))
}

fn done(reason: impl Display) -> ApiError {
    Code::Done.with(format_args!("the episode is done ({reason}); only grading is left"))
}

impl Progress {
    /// The limits are those of `react`, with each call counted as one turn.
    fn check_limits(&mut self, budget: &Budget) {
        let out_of_turns = (budget.turns() >= budget.max_turns).then_some(StopReason::MaxTurns);
        self.stop_reason = self.stop_reason.or(self.tools.limit_reached(budget)).or(out_of_turns);
    }

    async fn call(
        &mut self,
        context: &AgentContext<'_>,
        request: CallRequest,
    ) -> Result<CallResponse, Failure> {
        if self.stop_reason.is_some() {
            return Ok(CallResponse::after_the_end());
        }
        let call = request.into_call(format!("call_{}", context.budget.turns()));
        self.trace.record_call(&context.trace, context.budget, &call)?;
        let Observation { text, effect, .. } = self.tools.call(&call, context).await?;
        self.trace.push_tool_result(&call, &text);
        let is_error = effect == Effect::Error;
        if let Effect::Done { answer } = effect {
            self.stop_reason = Some(StopReason::Finished);
            self.answer = answer;
        }
        self.check_limits(context.budget);
        Ok(CallResponse { observation: text, done: self.stop_reason.is_some(), is_error })
    }

    /// Asking for the grade is the model's final reply, unless the episode was done before.
    fn finish(
        &mut self,
        context: &AgentContext<'_>,
        request: GradeSessionRequest,
    ) -> Result<AgentResult, Failure> {
        let budget = context.budget;
        // Past a limit, `react` would not have asked the model again.
        let may_reply = self.stop_reason.is_none_or(|reason| reason == StopReason::Finished);
        let reply = request.answer.filter(|_| may_reply);
        let ending = if request.truncated == Some(true) {
            StopReason::TokenLimit
        } else {
            StopReason::Finished
        };
        if self.stop_reason.is_none() && (reply.is_some() || budget.turns() > 0) {
            self.trace.record_answer(&context.trace, budget, reply.as_deref().unwrap_or(""))?;
        }
        let mut info = self.tools.info(budget);
        info.extend(self.forked_from.take().map(|parent| ("forked_from".into(), parent.into())));
        Ok(AgentResult {
            stop_reason: self.stop_reason.unwrap_or(ending),
            output: self.answer.take().or(reply).unwrap_or_default(),
            info,
        })
    }
}
