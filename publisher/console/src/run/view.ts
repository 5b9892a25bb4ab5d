// What every part of a run's page is given: the run, narrowed to the chosen attempt.

import { useQuery } from "@tanstack/react-query";
import { answer, api, type Schemas } from "../api/client";
import type { Story } from "./fold";
import type { Journal } from "./journal";

export interface View {
  run: Schemas["RunDetail"];
  /** None while the whole run is shown. */
  attempt?: Schemas["Attempt"];
  /** The attempt whose code and budget are shown: the chosen one, or else the latest. */
  code?: Schemas["Attempt"];
  story: Story;
  link: Journal["link"];
}

/** An attempt's code never changes. */
export function useWorkflow(run: Schemas["RunSummary"], attempt?: Schemas["Attempt"]) {
  const params = { path: { id: run.run_id }, query: { attempt: attempt?.id } };
  return useQuery({
    queryKey: ["workflow", params],
    queryFn: () => answer(api.GET("/api/runs/{id}/workflow", { params })),
    // Recoveries and answers begin attempts with the same code, which need not blank the page.
    placeholderData: (shown) => (shown?.snapshot === attempt?.snapshot ? shown : undefined),
    staleTime: "static",
  });
}
