// The engine's side of a program's event loop. thread.rs drives the object that this returns.
(print, schedule, defineGlobals, data) => {
  const calls = new Map()
  const unhandled = new Map()
  let lastCall = 0
  let lastTaken = 0
  let returned
  let failure

  const describe = error => {
    // The engine throws null when it cannot even allocate an error.
    if (error === null) return 'InternalError: out of memory'
    const frames = String(error?.stack ?? '').split('\n').filter(frame => frame.includes('program:'))
    return [show(error), ...frames.slice(0, 5)].join('\n').toWellFormed()
  }
  const fail = error => { failure ??= describe(error) }

  // `error` is made by the caller, so that its stack shows the program's line.
  const call = (name, args, error) => new Promise((resolve, reject) => {
    const json = JSON.stringify(args, plain)
    calls.set(lastCall + 1, { name, json: json ?? 'null', resolve, reject, error })
    lastCall++
  })
  const log = printer(print)
  const { setTimeout, clear, fire } = timers(schedule)
  Object.assign(globalThis, {
    console: { log, info: log, warn: log, error: log, debug: log },
    setTimeout,
    clearTimeout: clear,
    onrejection: (promise, reason, isHandled) => void (isHandled ? unhandled.delete(promise) : unhandled.set(promise, reason)),
  })
  defineGlobals(call, data)

  return {
    start(body) {
      body().then(value => { returned = { json: JSON.stringify(value, plain, 2) } }).catch(fail)
    },
    failure() {
      // Until the program has returned, it may still get round to a rejected promise.
      if (returned && calls.size === 0) unhandled.forEach(fail)
      return failure
    },
    hasReturned: () => returned !== undefined,
    result: () => returned.json,
    take() {
      if (lastTaken === lastCall) return
      const { name, json } = calls.get(++lastTaken)
      return [lastTaken, name, json]
    },
    settle(id, failed, value) {
      const { resolve, reject, error } = calls.get(id)
      calls.delete(id)
      if (failed) reject(Object.assign(error, value))
      else resolve(value)
    },
    fire(id) {
      try { fire(id) } catch (error) { fail(error) }
    },
  }
}
