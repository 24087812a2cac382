// The callbacks of an engine's timers. timers.rs keeps their times. This goes ahead of the scripts that need it.

/** `schedule(id, ms)` has `fire(id)` called that much later, and `schedule(id, null)` takes that back. */
const timers = schedule => {
  const all = new Map()
  let last = 0
  const start = repeats => (run, delay, ...args) => {
    if (typeof run !== 'function') throw new TypeError('a timer needs a function')
    const ms = Number(delay) || 0
    all.set(++last, { run, args, ms, repeats })
    schedule(last, ms)
    return last
  }
  return {
    setTimeout: start(false),
    setInterval: start(true),
    clear(id) { if (all.delete(id)) schedule(id, null) },
    fire(id) {
      const { run, args, ms, repeats } = all.get(id)
      if (repeats) schedule(id, ms)
      else all.delete(id)
      return run(...args)
    },
  }
};
