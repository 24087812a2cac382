# A model with one shell and little else, as benchmarks use. It stands alone, without `base`.
- insert:
    - id: daemon
      name: cordis:group
      group: true
      config:
        - {id: sessions, name: session-persistence-jsonl}
        - {id: http, name: http}
        - {id: session-index, name: session-index}

    - {id: tools, name: tools}
    - id: system-prompt
      name: system-prompt
      config:
        includeHarnessIdentity: false
        includeRuntimeContext: false
        personaPrefix: !!js process.env.DSH_SYSTEM_PROMPT ?? 'You are a careful software engineer with a shell.'
    - {id: agent-loop, name: agent-loop}
    - {id: request-check, name: request-check}
    - {id: token-meter, name: token-meter}
    - {id: session-title, name: session-title}

    - {id: credentials, name: credentials-local}
    - {id: llm, name: llm}
    - {id: agent-default-model, name: agent-default-model}
    - id: llm-deepseek
      name: llm-deepseek-api-key
      config:
        defaultContextWindow: !!js Number(process.env.DSH_CONTEXT_WINDOW ?? 1000000)
    - {id: llm-pi-ai, name: llm-pi-ai}
    - {id: llm-retry, name: llm-retry}
    - {id: request-inspector, name: request-inspector}
    - {id: usage, name: usage}
    - {id: budget, name: budget}
    - {id: daily-budget, name: daily-budget}

    - {id: filesystem, name: fs-local}
    - {id: working-directory, name: working-directory}
    - {id: attachment-local, name: attachment-local}
    - {id: prompt-images, name: prompt-images}
    - {id: tool-read-image, name: tool-read-image}
    - {id: compaction-basic, name: compaction-basic}
    - {id: image-offload, name: compaction-image-offload}
    - {id: subprocess, name: subprocess-local}
    - {id: sandbox, name: sandbox-local}
    - {id: sandbox-policy, name: sandbox-policy, config: {mode: workspace-write}}
    - {id: bash-sandbox, name: bash-sandbox}
    - {id: persistent-bash, name: tool-bash-persistent}
    - {id: remote, name: remote}
