//! envd, the server inside a sandbox. Its processes are reached with the Connect protocol, as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use dshd_protocol::new_id;
use dshd_seams::{
    CancellationToken,
    http::{Method, Response},
};
use futures_util::TryStreamExt;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio_util::{io::StreamReader, task::TaskTracker};

use super::api::{Endpoint, Found, whole};
use crate::machine::Pipes;

const PORT: &str = "49983";
const SERVICE: &str = "process.Process";
/// On these, one host serves every sandbox.
const SHARED_DOMAINS: [&str; 3] = ["e2b.app", "e2b.dev", "e2b.pro"];
const PIPE: usize = 512 << 10;
const MAX_MESSAGE: u32 = 16 << 20;
/// The flag of the message that ends a stream.
const END_OF_STREAM: u8 = 2;

#[derive(Clone)]
pub struct Envd {
    endpoint: Endpoint,
    user: Option<String>,
}

pub fn url(sandbox: &Found, default_domain: &str) -> String {
    match sandbox.domain.as_deref().filter(|domain| !domain.is_empty()).unwrap_or(default_domain) {
        domain if SHARED_DOMAINS.contains(&domain) => format!("https://sandbox.{domain}"),
        domain => format!("https://{PORT}-{}.{domain}", sandbox.id),
    }
}

impl Envd {
    pub fn new(endpoint: Endpoint, sandbox: &Found, user: Option<String>) -> Result<Self, String> {
        let mut endpoint = endpoint.with("e2b-sandbox-id", &sandbox.id)?.with("e2b-sandbox-port", PORT)?;
        endpoint = endpoint.with("connect-protocol-version", "1")?;
        if let Some(token) = &sandbox.envd_access_token {
            endpoint = endpoint.with("x-access-token", token)?;
        }
        if let Some(user) = &user {
            endpoint =
                endpoint.with("authorization", &format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:"))))?;
        }
        Ok(Self { endpoint, user })
    }

    /// As a form, which every version of envd takes.
    pub async fn upload(&self, path: &str, content: Bytes) -> Result<(), String> {
        let (mut url, boundary) = (self.endpoint.url(&["files"]), new_id());
        url.query_pairs_mut().append_pair("path", path).extend_pairs(self.user.iter().map(|user| ("username", user)));
        let head = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{path}\"\r\n\
             Content-Type: application/octet-stream\r\n\r\n"
        );
        let body = vec![head.into(), content, format!("\r\n--{boundary}--\r\n").into()];
        let sent =
            self.endpoint.send(Method::POST, url, &format!("multipart/form-data; boundary={boundary}"), body).await;
        whole(sent.map_err(|error| error.message)?).await.map(drop)
    }

    /// Runs a script in a login shell, as E2B's own SDK does. When the pipes are cut, a task of `tasks` kills it.
    pub async fn start(&self, script: &str, tasks: &TaskTracker) -> Result<Pipes, String> {
        let request = json!({"process": {"cmd": "/bin/bash", "args": ["-l", "-c", script]}, "stdin": true}).to_string();
        let body = [&[0][..], &(request.len() as u32).to_be_bytes(), request.as_bytes()].concat();
        let url = self.endpoint.url(&[SERVICE, "Start"]);
        let response = self.endpoint.send(Method::POST, url, "application/connect+json", vec![body.into()]).await;
        let Response { body, .. } = response.map_err(|error| error.message)?;
        let mut events = StreamReader::new(body.map_err(std::io::Error::other));
        let pid = next(&mut events).await?["start"]["pid"].as_u64().ok_or("envd did not start the worker")?;

        let [(stdin, input), (stdout, mut output), (stderr, mut errors)] = [(); 3].map(|()| duplex(PIPE));
        let (envd, cut) = (self.clone(), CancellationToken::new());
        let _alive = Box::new(cut.clone().drop_guard());
        tasks.spawn(async move {
            let outcome = tokio::select! {
                ended = relay(events, &mut output, &mut errors) => ended,
                Err(why) = envd.feed(pid, input) => Err(why),
                () = cut.cancelled() => Err(String::new()),
            };
            let Err(why) = outcome else { return };
            let _ = errors.write_all(why.as_bytes()).await;
            drop((output, errors));
            // If this does not arrive, the worker ends when it finds the link silent.
            let _ = envd.call("SendSignal", json!({"process": {"pid": pid}, "signal": "SIGNAL_SIGKILL"})).await;
        });
        Ok(Pipes { stdin: Box::new(stdin), stdout: Box::new(stdout), stderr: Box::new(stderr), _alive })
    }

    /// One request at a time, to keep the order, and none twice.
    async fn feed(&self, pid: u64, mut input: DuplexStream) -> Result<(), String> {
        let mut bytes = Vec::with_capacity(PIPE);
        while let Ok(1..) = input.read_buf(&mut bytes).await {
            self.call(
                "SendInput",
                json!({"process": {"pid": pid}, "input": {"stdin": BASE64_STANDARD.encode(&bytes)}}),
            )
            .await?;
            bytes.clear();
        }
        Ok(())
    }

    async fn call(&self, method: &str, params: Value) -> Result<(), String> {
        self.endpoint
            .call(Method::POST, &[SERVICE, method], Some(params))
            .await
            .map(drop)
            .map_err(|error| error.message)
    }
}

/// Until the process has ended.
async fn relay(
    mut events: impl AsyncRead + Unpin,
    output: &mut DuplexStream,
    errors: &mut DuplexStream,
) -> Result<(), String> {
    loop {
        let event = next(&mut events).await?;
        if event.get("end").is_some() {
            return Ok(());
        }
        for (name, pipe) in [("stdout", &mut *output), ("stderr", &mut *errors)] {
            let bytes = BASE64_STANDARD.decode(event["data"][name].as_str().unwrap_or_default());
            let bytes = bytes.map_err(|error| format!("envd sent bad output: {error}"))?;
            pipe.write_all(&bytes).await.map_err(|_| String::new())?;
        }
    }
}

async fn next(events: &mut (impl AsyncRead + Unpin)) -> Result<Value, String> {
    let read = async {
        let (flags, length) = (events.read_u8().await?, events.read_u32().await?);
        let mut json = vec![0; length.min(MAX_MESSAGE) as usize];
        events.read_exact(&mut json).await?;
        std::io::Result::Ok((flags, serde_json::from_slice::<serde_json::Map<_, _>>(&json)?.into()))
    };
    let (flags, mut message): (_, Value) =
        read.await.map_err(|error| format!("the stream from envd broke: {error}"))?;
    if flags & END_OF_STREAM != 0 {
        return Err(format!(
            "envd ended the stream: {}",
            message["error"]["message"].as_str().unwrap_or("no reason given")
        ));
    }
    Ok(message["event"].take())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sandbox_is_addressed_as_the_official_sdk_does() {
        let at = |domain: Option<&str>| {
            url(&Found { id: "i1".into(), envd_access_token: None, domain: domain.map(Into::into) }, "e2b.app")
        };
        assert_eq!(at(None), "https://sandbox.e2b.app");
        assert_eq!(at(Some("e2b.dev")), "https://sandbox.e2b.dev");
        assert_eq!(at(Some("own.example")), "https://49983-i1.own.example");
    }
}
