// Reading and changing through one cache. Any change refreshes all that is on screen.

import {
  keepPreviousData,
  MutationCache,
  QueryCache,
  QueryClient,
  useInfiniteQuery,
  useMutation,
  useQuery,
} from "@tanstack/react-query";
import { answer, api, isFinal, isRefusal } from "./client";

export const LIVE_MS = 2000;
export const CALM_MS = 10_000;
const RETRIES_MAX = 2;

function noticeSignOut(error: unknown) {
  if (isRefusal(error, "unauthorized")) void cache.invalidateQueries({ queryKey: ["session"] });
}

export const cache: QueryClient = new QueryClient({
  queryCache: new QueryCache({ onError: noticeSignOut }),
  mutationCache: new MutationCache({ onError: noticeSignOut }),
  // A publisher on loopback answers while the browser believes itself offline.
  defaultOptions: {
    queries: {
      networkMode: "always",
      retry: (failures, error) => failures < RETRIES_MAX && !isFinal(error),
    },
    mutations: { networkMode: "always" },
  },
});

type Reply<T> = Parameters<typeof answer<T>>[0];

export function useRead<T>(queryKey: unknown[], ask: () => Reply<T>, refetchInterval?: number) {
  return useQuery({ queryKey, queryFn: () => answer(ask()), refetchInterval });
}

export function usePages<Page extends { next_cursor?: string | null }, Item>(
  queryKey: unknown[],
  ask: (cursor?: string) => Reply<Page>,
  itemsOf: (page: Page) => Item[],
  refetchInterval?: number,
) {
  return useInfiniteQuery({
    queryKey,
    queryFn: ({ pageParam }) => answer(ask(pageParam)),
    initialPageParam: undefined as string | undefined,
    getNextPageParam: (page) => page.next_cursor,
    select: ({ pages }) => pages.flatMap(itemsOf),
    placeholderData: keepPreviousData,
    refetchInterval,
  });
}

export function useChange<T, Input = void>(
  ask: (input: Input) => Reply<T>,
  onSuccess?: (result: T) => void,
) {
  return useMutation({
    // Here, since a refresh may remove the component that asked before its callbacks run.
    mutationFn: async (input: Input) => {
      const result = await answer(ask(input));
      onSuccess?.(result);
      void cache.invalidateQueries();
      return result;
    },
  });
}

/** A child shows its root's pause, so the roots are enough. */
export function usePausedRuns() {
  return usePages(
    ["paused"],
    (cursor) => api.GET("/api/runs", { params: { query: { status: "paused", cursor } } }),
    (page) => page.runs.filter((run) => run.lineage?.relation !== "delegation"),
    2 * LIVE_MS,
  );
}
