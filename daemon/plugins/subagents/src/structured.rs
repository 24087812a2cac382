//! Gets an object of a given shape from a child.

use std::sync::Arc;

use dshd_kernel::{Ctx, Fault};
use dshd_seams::tools::{Output, Tool, ToolError, Tools};
use jsonschema::Validator;
use parking_lot::Mutex;
use serde_json::Value;

pub const TOOL: &str = "structured_output";

pub struct Structured {
    schema: Value,
    validator: Validator,
    given: Mutex<Option<Value>>,
}

impl Structured {
    pub fn new(schema: &Value) -> Result<Arc<Self>, ToolError> {
        if schema["type"] != "object" {
            return Err(ToolError::new(r#"the schema must have "type": "object" at its root"#));
        }
        let validator = jsonschema::validator_for(schema);
        let validator = validator.map_err(|error| ToolError::new(format!("the schema is not valid: {error}")))?;
        Ok(Arc::new(Self { schema: schema.clone(), validator, given: Mutex::default() }))
    }

    /// An outside agent does not have our tools.
    pub fn instruction(schema: &Value, has_tool: bool) -> String {
        match has_tool {
            true => format!("Give your result by calling {TOOL}; nothing else reaches it."),
            false => format!("Your last message must be only a JSON object that fits this schema: {schema}"),
        }
    }

    pub fn offer(self: &Arc<Self>, child: &Ctx) -> Result<(), Fault> {
        let this = self.clone();
        let description = "Hand in your result. This ends your work.";
        let tool = Tool::new(TOOL, description, self.schema.clone(), move |_, value: Value| {
            let accepted = this.check(value).map(|value| *this.given.lock() = Some(value));
            let output = accepted.map(|()| Output { ends_turn: true, ..Output::text("Received.") });
            std::future::ready(output.map_err(ToolError::invalid_args))
        });
        let tool = Tool { plugin: "subagent".into(), ..tool };
        child.get::<dyn Tools>().ok_or("no plugin provides `tools`")?.register(child, tool.read_only())?;
        Ok(())
    }

    /// What came through the tool, or else the object in the child's last message.
    pub fn answer(&self, last_message: &str) -> Result<Value, String> {
        self.given.lock().take().map(Ok).unwrap_or_else(|| {
            let span = last_message.find('{').zip(last_message.rfind('}'));
            let object = span.and_then(|(start, end)| serde_json::from_str(last_message.get(start..=end)?).ok());
            self.check(object.ok_or("it ended without a structured result")?)
        })
    }

    fn check(&self, value: Value) -> Result<Value, String> {
        let problems =
            self.validator.iter_errors(&value).map(|error| format!("result{}: {error}", error.instance_path()));
        let problems: Vec<_> = problems.take(5).collect();
        if problems.is_empty() { Ok(value) } else { Err(problems.join("; ")) }
    }
}
