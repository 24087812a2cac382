# The rows that every profile starts from.
- insert:
    # These are mounted once for the whole process. All other rows make up a session's tree.
    - id: daemon
      name: cordis:group
      group: true
      config:
        - {id: session-persistence-jsonl, name: session-persistence-jsonl}
        - {id: http, name: http}
        - {id: session-index, name: session-index}
        - {id: checkpoint-store, name: checkpoint-store}
        - {id: session-rewind, name: session-rewind}
        - {id: session-replay, name: session-replay}
        - {id: session-compare, name: session-compare}
        - {id: session-archive, name: session-archive}

    # The agent.
    - {id: tools, name: tools}
    - {id: system-prompt, name: system-prompt}
    - {id: agent-loop, name: agent-loop}
    - {id: request-check, name: request-check}
    - {id: token-meter, name: token-meter}
    - {id: session-title, name: session-title}
    - {id: approval, name: user-approval}
    - {id: permission, name: permission-presets}
    - {id: commands, name: commands}
    - {id: user-questions, name: user-questions}
    - {id: tool-ask-user, name: tool-ask-user}

    # Models.
    - {id: credentials, name: credentials-local}
    - {id: llm, name: llm}
    - {id: agent-default-model, name: agent-default-model}
    - {id: llm-deepseek, name: llm-deepseek-api-key}
    - {id: llm-pi-ai, name: llm-pi-ai}
    - {id: llm-replay, name: llm-replay}
    - {id: llm-retry, name: llm-retry}

    # What requests hold and cost, and the limits on that.
    - {id: request-inspector, name: request-inspector}
    - {id: usage, name: usage}
    - {id: budget, name: budget}
    - {id: daily-budget, name: daily-budget}
    - {id: command-usage, name: command-usage}

    # Files.
    - {id: fs-sandbox, name: fs-local}
    - {id: fs-observation-policy, name: fs-observation-policy}
    - {id: tool-fs, name: tool-fs}
    - {id: tool-fs-search, name: tool-fs-search}
    - {id: working-directory, name: working-directory}
    - {id: agent-instructions, name: agent-instructions}
    - {id: checkpoints, name: checkpoints}

    # Subagents, workflows and code mode.
    - {id: subagent, name: subagent}
    - {id: subagent-spawn-in-process, name: subagent-spawn-in-process}
    - {id: subagent-fork-in-process, name: subagent-fork-in-process}
    - {id: tool-subagent, name: tool-subagent, config: {provider: spawn}}
    - {id: tool-subagent-fork, name: tool-subagent, config: {provider: fork, toolName: subagent_fork}}
    - {id: tool-subagent-control, name: tool-subagent-control}
    - {id: tool-subagent-list-agents, name: tool-subagent-control/list-agents}
    - {id: workflow-ptc, name: workflow-ptc}
    - {id: tool-workflow, name: tool-workflow}
    - {id: tool-ralph, name: tool-ralph, disabled: true}
    - {id: ptc-runtime, name: code-mode}

    # What the model sees.
    - {id: compaction-basic, name: compaction-basic}
    - {id: tool-result-pruner, name: compaction-tool-result-pruner}
    - {id: command-compact, name: command-compact}
    - {id: tool-history-search, name: tool-history-search}
    - {id: file-reference-local, name: file-reference-local}
    - {id: attachment-local, name: attachment-local}
    - {id: prompt-images, name: prompt-images}
    - {id: tool-read-image, name: tool-read-image}
    - {id: image-offload, name: compaction-image-offload}

    # Planning.
    - {id: tool-todo, name: tool-todo}
    - {id: plan-mode, name: plan-mode}
    - {id: command-plan, name: command-plan}
    - {id: goal, name: goal}
    - {id: goal-round-driver, name: goal-round-driver}
    - {id: tool-goal, name: tool-goal}
    - {id: command-goal, name: command-goal}
    - {id: session-title-llm, name: session-title-first-prompt-llm, disabled: true}

    # The web.
    - {id: web, name: web}
    - {id: web-search-deepseek, name: web-search-deepseek}
    - {id: web-search-exa, name: web-search-exa}
    - {id: web-fetch-http, name: web-fetch-http}
    - {id: tool-web, name: tool-web}

    # Skills, MCP, hooks and traces.
    - {id: skill, name: skill}
    - {id: skill-filesystem, name: skill-filesystem}
    - {id: tool-skill, name: tool-skill}
    - {id: mcp-resources, name: mcp-resources}
    - {id: hooks-claude-code, name: hooks-claude-code, disabled: true}
    - {id: hooks-codex, name: hooks-codex, disabled: true}
    - {id: otel-traces, name: otel-traces, disabled: true}

    # Guards of the loop.
    - {id: timeout-policy, name: tool-call-timeout-policy}
    - {id: repeat-tool-reminder, name: repeat-tool-reminder}
    - {id: spill-policy, name: spill-policy}

    # Commands and the sandbox.
    - {id: subprocess, name: subprocess-local}
    - {id: sandbox, name: sandbox-local}
    - {id: sandbox-policy, name: sandbox-policy, config: {mode: workspace-write}}
    - {id: bash-sandbox, name: bash-sandbox, config: {timeoutMs: 60000}}
    - {id: tool-bash, name: tool-bash}
    - {id: jobs, name: jobs-local}
    - {id: tool-jobs, name: tool-jobs}
    - {id: tool-terminal, name: tool-terminal, disabled: true}
    - {id: tool-str-replace-editor, name: tool-str-replace-editor, disabled: true}

    # Where files and commands are. With no config, on this machine.
    - {id: remote, name: remote}
