// The globals that QuickJS lacks.

class AbortSignal {
  aborted = false
  reason = undefined
  onabort = null
  #listeners = new Set()

  addEventListener(_, listener) { this.#listeners.add(listener) }
  removeEventListener(_, listener) { this.#listeners.delete(listener) }
  throwIfAborted() { if (this.aborted) throw this.reason }

  static Controller = class AbortController {
    signal = new AbortSignal()

    abort(reason = Object.assign(new Error('it was cancelled'), { name: 'AbortError', code: 'ABORTED' })) {
      const { signal } = this
      if (signal.aborted) return
      Object.assign(signal, { aborted: true, reason })
      for (const listener of [signal.onabort, ...signal.#listeners]) listener?.({ type: 'abort', target: signal })
    }
  }
}

export default function install(native) {
  const { setTimeout, setInterval, clear, fire } = timers(native.timer)
  const level = name => printer(text => native.log(name, text))
  const logger = { debug: level('debug'), info: level('info'), warn: level('warn'), error: level('error') }

  Object.assign(globalThis, {
    console: { ...logger, log: logger.info },
    setTimeout,
    setInterval,
    clearTimeout: clear,
    clearInterval: clear,
    AbortController: AbortSignal.Controller,
    AbortSignal,
  })
  return { logger, stringify: value => JSON.stringify(value, plain), fire }
}
