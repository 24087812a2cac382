// The entry point for Node, which reaches a runtime through the pipes of a `dsh` process.

import { spawn } from "node:child_process";
import { resolve } from "node:path";
import { Client, type ClientOptions, type RunOptions } from "./client.js";
import type { Dial } from "./link.js";
import type { Result } from "./run.js";
import type { Prompt } from "./session.js";

export * from "./browser.js";

const STDERR_KEPT = 4096;
/** How long the process gets to end by itself. */
const EXIT_LIMIT_MS = 10_000;

export interface ConnectOptions extends ClientOptions {
  /** Use the shared daemon, and start it if need be. Otherwise the runtime is private and ends with the client. */
  shared?: boolean;
  /** The program to run: `$DSH_BIN`, or `dsh` on the PATH, unless given. */
  dsh?: string;
  /** Added to this process's environment. */
  env?: Record<string, string>;
}

export function connect(options: ConnectOptions = {}): Promise<Client> {
  const env = { ...(process.env as Record<string, string>), ...options.env };
  const program = options.dsh || env.DSH_BIN || "dsh";
  const patchFiles = (options.patchFiles ?? []).map((file) => resolve(file));
  const layers = [`--profile=${options.profile ?? "sdk"}`, ...patchFiles.map((file) => `--patch=${file}`)];
  // A daemon that this starts outlives us, so it gets only those of our settings that say where it lives.
  const { HOME, DSH_HOME, DSH_SOCKET, DSH_REMOTE, DSH_SSH_COMMAND } = env;
  const dial = options.shared
    ? pipes(program, ["connect"], { ...process.env, HOME, DSH_HOME, DSH_SOCKET, DSH_REMOTE, DSH_SSH_COMMAND })
    : pipes(program, ["sdk", ...layers], env);
  return Client.open(dial, { ...options, cwd: resolve(options.cwd ?? "."), env, patchFiles });
}

/** Runs one task, with a client that is closed afterwards. */
export async function run(prompt: Prompt, options: ConnectOptions & RunOptions = {}): Promise<Result> {
  const client = await connect(options);
  try {
    return await client.run(prompt, { signal: options.signal });
  } finally {
    await client.close();
  }
}

function pipes(program: string, args: string[], env: NodeJS.ProcessEnv): Dial {
  return (receive, ended) => {
    // In a session of its own, Ctrl-C does not reach it, and we can still cancel the turn.
    const child = spawn(program, args, { env, detached: true });
    let [partial, lastWords] = ["", ""];
    child.stdout.setEncoding("utf8").on("data", (chunk: string) => {
      const lines = chunk.split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop() ?? "";
      for (const line of lines) receive(line);
    });
    child.stderr
      .setEncoding("utf8")
      .on("data", (chunk: string) => (lastWords = (lastWords + chunk).slice(-STDERR_KEPT)));
    // A write to a process that has ended is reported by `close`.
    child.stdin.on("error", () => {});
    child.on("error", (error) => (lastWords = `${error.message}; put dsh on the PATH, or name it in DSH_BIN`));
    child.on("close", () => ended(lastWords));
    return {
      send: (message) => child.stdin.write(`${message}\n`),
      close() {
        child.stdin.end();
        setTimeout(() => child.kill("SIGKILL"), EXIT_LIMIT_MS).unref();
      },
    };
  };
}
