//! Each waterfall as JSON.

use dshd_protocol::{
    ErrorKind, Message, Role,
    events::{EndReason, Failure, ModelChoice, Outcome},
};
use dshd_seams::{
    CancellationToken,
    agent::{AgentRequest, Input, PreStep},
    approval::ApprovalRequest,
    prompt::{Assembly, Rendered},
    tools::{Call, Decision, Execute, Output, PostExecute, PreExecute, ToolError},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Bridge, Error, Result,
    around::{Face, Merge},
    events::step,
    returned,
    session::{agent, blocks, message},
    tools::{exec, read_output, show_output},
};

fn plugin_error(why: String) -> Option<Output> {
    Some(ToolError::coded("PluginError", "PLUGIN", why).into())
}

impl Face for PreExecute {
    fn copy(&self) -> Self {
        Self(self.0.clone())
    }

    fn args(&self) -> Vec<Value> {
        vec![exec(&self.0)]
    }

    fn show(decision: &Decision) -> Value {
        match decision {
            Decision::Allow => json!({"kind": "allow"}),
            Decision::Deny(reason) => json!({"kind": "deny", "reason": reason}),
            Decision::Ask(reason) => json!({"kind": "ask", "reason": reason}),
        }
    }

    fn read(&self, bridge: &Bridge, answer: &Value, _: Option<&Decision>) -> Result<Decision> {
        let reason = |verb| {
            answer["reason"].as_str().map_or_else(|| format!("plugin `{}` {verb} this call", bridge.name()), Into::into)
        };
        match answer["kind"].as_str() {
            Some("allow") => Ok(Decision::Allow),
            Some("deny") => Ok(Decision::Deny(reason("denies"))),
            Some("ask") => Ok(Decision::Ask(reason("wants approval for"))),
            _ => Err(Error::new("it must return `next()`, or an object whose `kind` is allow, deny or ask")),
        }
    }

    fn failed(why: String) -> Option<Decision> {
        Some(Decision::Deny(format!("the call did not run, because {why}")))
    }

    fn call(&self) -> Option<&Call> {
        Some(&self.0)
    }

    fn tighten(own: &Decision) -> Option<Merge<Decision>> {
        let stricter = |own, rest| if rest == Decision::Allow { own } else { rest };
        (!matches!(own, Decision::Deny(_))).then_some(stricter)
    }
}

impl Face for Execute {
    fn copy(&self) -> Self {
        Self { call: self.call.clone(), tool: self.tool.clone() }
    }

    fn args(&self) -> Vec<Value> {
        vec![exec(&self.call)]
    }

    fn show(output: &Output) -> Value {
        show_output(output)
    }

    fn read(&self, _: &Bridge, answer: &Value, _: Option<&Output>) -> Result<Output> {
        read_output(answer)
    }

    fn failed(why: String) -> Option<Output> {
        plugin_error(why)
    }

    fn call(&self) -> Option<&Call> {
        Some(&self.call)
    }
}

impl Face for PostExecute {
    fn copy(&self) -> Self {
        Self { call: self.call.clone(), output: self.output.clone() }
    }

    fn args(&self) -> Vec<Value> {
        vec![exec(&self.call), show_output(&self.output)]
    }

    fn show(output: &Output) -> Value {
        json!({"kind": "accept", "content": output.content})
    }

    fn read(&self, _: &Bridge, answer: &Value, inner: Option<&Output>) -> Result<Output> {
        let output = inner.unwrap_or(&self.output).clone();
        // The structured forms go with the old content, or what a listener hid would still reach a program or the log.
        match (answer["kind"].as_str(), answer.get("content")) {
            (Some("accept"), None) => Ok(output),
            (Some("accept"), Some(content)) => match blocks(content)? {
                content if content == output.content => Ok(output),
                content => Ok(Output { content, value: None, meta: None, ..output }),
            },
            (Some("block"), _) => {
                Ok(Output { content: blocks(&answer["feedback"])?, is_error: true, ..Output::default() })
            }
            _ => Err(Error::new("it must return `next()`, or an object whose `kind` is accept or block")),
        }
    }

    /// The listener may be there to hide something, so the result is withheld.
    fn failed(why: String) -> Option<Output> {
        plugin_error(format!("the call ran, but its result is withheld, because {why}"))
    }

    fn call(&self) -> Option<&Call> {
        Some(&self.call)
    }
}

impl Face for ApprovalRequest {
    fn copy(&self) -> Self {
        self.clone()
    }

    fn args(&self) -> Vec<Value> {
        let Self { call, reason, grant, command, diff } = self;
        vec![json!({
            "agent": agent(&call.session), "toolName": call.name, "callId": call.id, "arguments": call.arguments,
            "reason": reason, "grant": grant, "command": command, "diff": diff,
        })]
    }

    fn show(outcome: &Outcome) -> Value {
        json!(outcome)
    }

    fn read(&self, _: &Bridge, answer: &Value, _: Option<&Outcome>) -> Result<Outcome> {
        returned(answer)
    }

    fn failed(_: String) -> Option<Outcome> {
        Some(Outcome::Unavailable)
    }

    fn call(&self) -> Option<&Call> {
        Some(&self.call)
    }
}

fn user_message(bridge: &Bridge, value: &Value) -> Result<Message> {
    let message = message(&bridge.ctx, value)?;
    if message.role == Role::User {
        Ok(message)
    } else {
        Err(Error::new("a message that enters must have role `user`"))
    }
}

impl Face for Input {
    fn copy(&self) -> Self {
        Self { session: self.session.clone(), message: self.message.clone() }
    }

    fn args(&self) -> Vec<Value> {
        vec![json!({"agent": agent(&self.session), "message": self.message})]
    }

    fn show(output: &Self::Output) -> Value {
        match output {
            Ok(message) => json!({"kind": "enter", "content": message.content}),
            Err(error) => json!({"kind": "reject", "reason": error.message}),
        }
    }

    fn read(&self, bridge: &Bridge, answer: &Value, _: Option<&Self::Output>) -> Result<Self::Output> {
        let refused = format!("plugin `{}` refuses this prompt", bridge.name());
        match answer["kind"].as_str() {
            Some("enter") => Ok(Ok(Message { content: blocks(&answer["content"])?, ..self.message.clone() })),
            Some("reject") => Ok(Err(ErrorKind::InvalidParams.error(answer["reason"].as_str().unwrap_or(&refused)))),
            _ => Err(Error::new("it must return `next()`, or an object whose `kind` is enter or reject")),
        }
    }

    fn failed(why: String) -> Option<Self::Output> {
        Some(Err(ErrorKind::Internal.error(why)))
    }
}

impl Face for PreStep {
    fn copy(&self) -> Self {
        Self { step: self.step.clone(), messages: self.messages.clone() }
    }

    fn args(&self) -> Vec<Value> {
        let mut payload = step(&self.step);
        payload["messages"] = json!(self.messages);
        vec![payload]
    }

    fn show(output: &Self::Output) -> Value {
        match output {
            Ok(messages) => json!({"kind": "enter", "messages": messages}),
            Err(_) => json!({"kind": "reject"}),
        }
    }

    fn read(&self, bridge: &Bridge, answer: &Value, _: Option<&Self::Output>) -> Result<Self::Output> {
        #[derive(Deserialize)]
        #[serde(tag = "kind", rename_all = "kebab-case")]
        enum Verdict {
            Enter { messages: Vec<Value> },
            Reject { reason: Option<String> },
        }
        Ok(match returned(answer)? {
            Verdict::Enter { messages } => {
                Ok(messages.iter().map(|one| user_message(bridge, one)).collect::<Result<_>>()?)
            }
            Verdict::Reject { reason } => Err(EndReason::Blocked { message: reason }),
        })
    }

    fn failed(why: String) -> Option<Self::Output> {
        Some(Err(Failure::new("PLUGIN", why).into()))
    }

    fn cancel(&self) -> Option<&CancellationToken> {
        Some(&self.step.cancel)
    }
}

impl Face for AgentRequest {
    fn copy(&self) -> Self {
        Self { step: self.step.clone(), choice: self.choice.clone() }
    }

    fn args(&self) -> Vec<Value> {
        vec![step(&self.step)]
    }

    fn show(choice: &ModelChoice) -> Value {
        json!(choice)
    }

    fn read(&self, _: &Bridge, answer: &Value, _: Option<&ModelChoice>) -> Result<ModelChoice> {
        Ok(returned::<ModelChoice>(answer)?.or(self.choice.clone()))
    }

    fn cancel(&self) -> Option<&CancellationToken> {
        Some(&self.step.cancel)
    }
}

impl Face for Assembly {
    fn copy(&self) -> Self {
        let (sections, contexts, tools) = (self.sections.clone(), self.contexts.clone(), self.tools.clone());
        Self { session: self.session.clone(), sections, contexts, tools }
    }

    fn args(&self) -> Vec<Value> {
        vec![Self::show(self), json!({"agent": agent(&self.session)})]
    }

    fn show(Self { sections, contexts, tools, .. }: &Self) -> Value {
        json!({"sections": sections, "contexts": contexts, "tools": tools, "variables": {}})
    }

    fn read(&self, bridge: &Bridge, answer: &Value, inner: Option<&Self>) -> Result<Self> {
        let (mut sections, mut contexts): (Vec<Rendered>, Vec<Rendered>) =
            (returned(&answer["sections"])?, returned(&answer["contexts"])?);
        // What the guest added or reworded is its own, whatever it says.
        let given = || inner.into_iter().chain([self]).flat_map(|given| given.sections.iter().chain(&given.contexts));
        for part in sections.iter_mut().chain(&mut contexts) {
            let same = given().find(|given| given.name == part.name && given.text == part.text);
            part.plugin = same.map_or(bridge.name(), |same| &same.plugin).into();
        }
        Ok(Self { session: self.session.clone(), sections, contexts, tools: returned(&answer["tools"])? })
    }
}
