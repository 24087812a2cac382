//! For a bridge, which knows things that the clients on its far side do not.

use dshd_protocol::{Method, methods::Initialize};
use serde_json::{Map, Value};

/// Gives each `initialize` in a request or a batch the params that it leaves out.
pub fn fill_hello(frame: &mut Value, defaults: &Map<String, Value>) {
    if let Some(batch) = frame.as_array_mut() {
        return batch.iter_mut().for_each(|frame| fill_hello(frame, defaults));
    }
    if frame["method"] != Initialize::NAME {
        return;
    }
    match &mut frame["params"] {
        Value::Object(params) => {
            for (name, value) in defaults {
                params.entry(name).or_insert_with(|| value.clone());
            }
        }
        params @ Value::Null => *params = defaults.clone().into(),
        _ => {}
    }
}
