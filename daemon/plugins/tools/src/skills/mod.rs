//! `skill` tells the model of the skills and loads those that the user names; `tool-skill` lets the model load one.

pub mod files;

use std::sync::Arc;

use dshd_kernel::{Next, NoConfig, Plugin, plugin};
use dshd_protocol::{Message, Source};
use dshd_seams::{
    SessionRef,
    agent::{PreStep, prompt},
    commands::{Command, Discover},
    skills::{Skill, gather},
    tools::{Output, Tool, ToolError, Tools},
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

const CATALOG: &str = "skill-catalog";
const INTRO: &str = "When a task fits one of these skills, load it with the skill tool before you start. \
    This list replaces any earlier one.";
const MAX_DESCRIPTION_BYTES: usize = 1024;
/// With many skills, each description gets its share of this.
const MAX_CATALOG_BYTES: usize = 32 << 10;

/// The entries of the catalog as this turn found them.
#[derive(Default)]
struct Entries(Mutex<Vec<Value>>);

#[derive(Deserialize)]
struct Arguments {
    name: String,
}

pub fn catalog_plugin() -> Arc<dyn Plugin> {
    plugin("skill", &[], |ctx, _: NoConfig| async move {
        // Outermost, so that it sees the history as a compaction in the same step leaves it.
        ctx.listen().prepend(true).around(|event: PreStep, next: Next<PreStep>| async move {
            let (session, is_first) = (event.step.session.clone(), event.step.step == 1);
            let mut messages = next.run(event).await?;
            let prompts: Vec<_> = messages.iter().filter(|it| it.source.kind == "user").map(Message::text).collect();
            if is_first || !prompts.is_empty() {
                let skills = gather(&session).await;
                *session.local::<Entries>().0.lock() = entries(&skills);
                messages.extend(skills.iter().filter(|skill| is_named(skill, &prompts)).map(|skill| {
                    let source = Source::new("skill-invocation").with("name", &*skill.name);
                    Message::user(source.with("form", "instructions"), render(skill))
                }));
            }
            messages.extend(catalog(&session));
            Ok(messages)
        })?;
        ctx.around(|mut found: Discover, next: Next<Discover>| async move {
            let skills = gather(&found.session).await;
            found.commands.extend(skills.iter().filter(|skill| skill.for_user).map(command));
            next.run(found).await
        })?;
        Ok(())
    })
}

pub fn tool_plugin() -> Arc<dyn Plugin> {
    plugin("tool-skill", &["tools"], |ctx, _: NoConfig| async move {
        let parameters = json!({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]});
        let description = "Load the instructions of a skill that was listed for you.";
        let tool = Tool::new("skill", description, parameters, |call, Arguments { name }| async move {
            let mut skills = gather(&call.session).await;
            skills.retain(|skill| skill.for_model);
            let skill = skills.iter().find(|skill| skill.name.eq_ignore_ascii_case(name.trim_start_matches('/')));
            skill.map(|skill| Output::text(render(skill))).ok_or_else(|| {
                let known: Vec<_> = skills.iter().map(|skill| &skill.name).collect();
                ToolError::new(format!("there is no skill {name:?}; the skills are: {known:?}"))
            })
        });
        ctx.service::<dyn Tools>()?.register(&ctx, tool.read_only())?;
        Ok(())
    })
}

fn entries(skills: &[Skill]) -> Vec<Value> {
    let listed = || skills.iter().filter(|skill| skill.for_model);
    let room = MAX_DESCRIPTION_BYTES.min(MAX_CATALOG_BYTES / listed().count().max(1));
    let cut = |text: &str| text[..text.floor_char_boundary(room)].to_owned();
    listed().map(|skill| json!({"name": skill.name, "description": cut(&skill.description)})).collect()
}

/// A new catalog, if the history holds none or another. It is appended, so that the cached prefix stays.
fn catalog(session: &SessionRef) -> Option<Message> {
    let (local, history) = (session.local::<Entries>(), session.projection().history.clone());
    let entries = local.0.lock();
    let told = history.latest_from(CATALOG).and_then(|node| node.message.source.fields.get("entries")?.as_array());
    (told.unwrap_or(&Vec::new()) != &*entries).then(|| {
        let line = |entry: &Value| Some(format!("- {}: {}", entry["name"].as_str()?, entry["description"].as_str()?));
        let list = entries.iter().filter_map(line).collect::<Vec<_>>().join("\n").replace("</", "<\\/");
        let body = if list.is_empty() { "There are no skills any more.".into() } else { format!("{INTRO}\n{list}") };
        let source = Source::new(CATALOG).with("form", "catalog").with("entries", entries.clone());
        Message::user(source, format!("<system-reminder>\n{body}\n</system-reminder>"))
    })
}

fn is_named(skill: &Skill, prompts: &[String]) -> bool {
    let mut names = prompts.iter().flat_map(|text| text.split_whitespace()).filter_map(|word| word.strip_prefix('/'));
    skill.for_user
        && names.any(|name| name.trim_end_matches(['.', ',', ':', '?', '!']).eq_ignore_ascii_case(&skill.name))
}

fn render(Skill { name, body, directory, .. }: &Skill) -> String {
    let resources = directory.iter().map(|directory| {
        format!("<skill_resources>\nRelative paths start from {}\n</skill_resources>\n", directory.display())
    });
    let (resources, body) = (resources.collect::<String>(), body.replace("</skill_", "<\\/skill_"));
    format!(
        "<skill_content name={name:?}>\n{resources}<skill_instructions>\n{body}\n</skill_instructions>\n</skill_content>"
    )
}

/// Running it is the same as sending its line as a prompt.
fn command(skill: &Skill) -> Arc<Command> {
    let name = skill.name.clone();
    Arc::new(Command::new(&skill.name, &skill.description, move |invocation| {
        let line = format!("/{name} {}", invocation.args);
        async move { Ok(prompt(&invocation.session, line.trim_end()).await.map(|()| String::new())?) }
    }))
}
