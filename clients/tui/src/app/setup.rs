//! The first run: from no model to a key or a local server.

use dshd_protocol::methods::*;
use serde_json::json;

use super::App;
use crate::{
    dialog::{Choice, Dialog, Mode},
    editor::Editor,
    render::{GOOD, WARN},
};

/// Each vendor, the name of its key, and where one is made.
const VENDORS: [(&str, &str, &str); 3] = [
    ("DeepSeek", "DEEPSEEK_API_KEY", "platform.deepseek.com"),
    ("Anthropic", "ANTHROPIC_API_KEY", "console.anthropic.com"),
    ("OpenAI", "OPENAI_API_KEY", "platform.openai.com"),
];

impl App {
    /// Tells of a missing key or a dead endpoint before the user has written a prompt.
    pub(super) fn check_setup(&self) {
        self.try_call(Doctor::default(), |app, diagnosis| {
            for Check { name, health, detail } in diagnosis.map(|found| found.checks).unwrap_or_default() {
                match (name.as_str(), health) {
                    ("model", Health::Ok) => {
                        app.session.facts.name_model(0, detail.split(' ').next().unwrap_or_default().into());
                    }
                    ("model" | "key", Health::Failed) => app.set_up(detail),
                    // The session reports the config's warnings itself.
                    ("config", _) | (_, Health::Ok) => {}
                    _ => app.session.transcript.notice(format!("{name}: {detail}"), WARN),
                }
            }
        });
    }

    pub(super) fn set_up(&mut self, why: String) {
        let keys = VENDORS.map(|(vendor, _, site)| Choice::new(format!("{vendor} key"), site));
        let choices = keys.into_iter().chain([Choice::new("Local server", "Ollama, llama.cpp, vLLM or the like")]);
        self.show(Dialog::new("Connect a model").text(why).choices(Mode::One, choices), |app, reply| {
            match reply.map(|reply| VENDORS.get(reply.chosen[0])) {
                Some(Some(&(vendor, name, site))) => app.ask_key(vendor, name, site),
                Some(None) => app.ask_server(),
                None => {}
            }
        });
    }

    fn ask_key(&mut self, vendor: &str, name: &'static str, site: &str) {
        let dialog = Dialog::new(format!("{vendor} key"))
            .text(format!("Make one at {site}. It is saved in a file that only you can read."))
            .field(Editor::masked(), "Paste the key");
        self.show(dialog, move |app, reply| {
            let Some(reply) = reply else { return };
            app.call(CredentialSet { name: name.into(), secret: Secret(reply.text) }, move |app, saved| {
                if saved.is_shadowed {
                    app.complain(format!("Saved in {}, but the variable {name} wins; unset it.", saved.file));
                } else {
                    app.saved(&saved.file);
                }
            });
        });
    }

    fn ask_server(&mut self) {
        let dialog = Dialog::new("The server's address")
            .text("Ollama is at http://127.0.0.1:11434/v1, and llama.cpp at http://127.0.0.1:8080/v1.")
            .field(Editor::default(), "URL");
        self.show(dialog, |app, url| {
            let Some(url) = url else { return };
            let dialog = Dialog::new("The model's name on that server").field(Editor::default(), "Such as qwen3");
            app.show(dialog, move |app, model| model.into_iter().for_each(|it| app.save_route(&url.text, &it.text)));
        });
    }

    fn save_route(&mut self, url: &str, model: &str) {
        let url = if url.contains("://") { url.into() } else { format!("http://{url}") };
        let id = format!("local-{}", model.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
        let config = json!({"listedOnly": true, "providers": {&id: {"baseURL": url, "models": [{"id": model}]}}});
        let row = NewRow { id, name: "llm-pi-ai".into(), config: Some(config) };
        self.call(PluginInstall { profile: None, row }, |app, saved| app.saved(&saved.file));
    }

    fn saved(&mut self, file: &str) {
        // A session keeps the plugin tree that it began with.
        if self.session.is_unused {
            self.create();
        }
        let host = self.remote_host().map(|host| host + ":").unwrap_or_default();
        self.session.transcript.notice(format!("Saved in {host}{file}."), GOOD);
    }
}
