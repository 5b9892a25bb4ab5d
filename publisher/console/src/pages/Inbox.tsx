import { Inbox as InboxIcon } from "lucide-react";
import { usePausedRuns } from "../api/queries";
import { Pause } from "../run/Pause";
import { Card, Page } from "../ui/layout";
import { Paged } from "../ui/lists";
import { Empty } from "../ui/states";

export function Inbox() {
  return (
    <Page title="Inbox" lead="Runs that wait for a person.">
      <Paged query={usePausedRuns()}>
        {(runs) =>
          runs.length > 0 ? (
            runs.map((run) => <Pause key={run.pause?.question ?? run.run_id} run={run} isListed />)
          ) : (
            <Card>
              <Empty icon={InboxIcon} title="Nothing waits for you">
                A run comes here when it asks a question or is paused.
              </Empty>
            </Card>
          )
        }
      </Paged>
    </Page>
  );
}
