import { useEffect, useState } from "react";
import { useSearchParams } from "wouter";

/** State that lives in the address, so that a link shows the same. An empty value is left out. */
export function useAddress() {
  const [parameters, setParameters] = useSearchParams();
  const set = (changes: Record<string, string | undefined>, replace = false) => {
    const next = new URLSearchParams(location.search);
    for (const [name, value] of Object.entries(changes)) {
      if (value) next.set(name, value);
      else next.delete(name);
    }
    setParameters(next, { replace });
  };
  return { get: (name: string) => parameters.get(name) || undefined, set };
}

/** The time, renewed at this interval. Without one, as of the last render. */
export function useNow(interval?: number | false): number {
  const [, tick] = useState(0);
  useEffect(() => {
    if (!interval) return;
    const timer = setInterval(() => tick(Date.now()), interval);
    return () => clearInterval(timer);
  }, [interval]);
  return Date.now();
}
