import type { protocol } from "dshd/browser";
import { useEffect, useState } from "react";
import { call, messageOf, useConnection } from "./connection";

export interface Loaded<T> {
  data?: T;
  error?: string;
  reload: () => void;
}

/** The result of a method that only reads. It is read again after a reconnect and when `revision` changes. */
export function useCall<M extends keyof protocol.Methods>(
  method: M,
  params: protocol.Methods[M]["params"] | undefined,
  revision?: unknown,
): Loaded<protocol.Methods[M]["result"]> {
  const key = JSON.stringify(params);
  const epoch = useConnection((it) => it.epoch);
  const [attempt, setAttempt] = useState(0);
  const [answer, setAnswer] = useState<{ key: string; data?: protocol.Methods[M]["result"]; error?: string }>();
  useEffect(() => {
    if (!key) return;
    let isWanted = true;
    call(method, JSON.parse(key) as protocol.Methods[M]["params"]).then(
      (data) => isWanted && setAnswer({ key, data }),
      (error: unknown) => isWanted && setAnswer({ key, error: messageOf(error) }),
    );
    return () => void (isWanted = false);
  }, [method, key, epoch, revision, attempt]);
  return { ...(answer?.key === key && answer), reload: () => setAttempt((count) => count + 1) };
}
