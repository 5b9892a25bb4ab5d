// The files that an attempt executed, from its own snapshot.

import { Download, FileQuestion } from "lucide-react";
import { useMemo } from "react";
import type { Schemas } from "../api/client";
import { bytes, visible } from "../ui/format";
import { useAddress } from "../ui/hooks";
import { Card } from "../ui/layout";
import { LongList } from "../ui/lists";
import { Empty, Loaded } from "../ui/states";
import { useWorkflow, type View } from "./view";

export function Source({ run, code }: View) {
  return (
    <Loaded query={useWorkflow(run, code)}>{(workflow) => <Browser workflow={workflow} />}</Loaded>
  );
}

function Browser({ workflow }: { workflow: Schemas["WorkflowView"] }) {
  const address = useAddress();
  const path = address.get("path") ?? workflow.path;
  const file = workflow.sources.find((file) => file.path === path);
  const lines = useMemo(() => file?.text?.replace(/\r?\n$/, "").split(/\r?\n/), [file]);
  const layer = new URLSearchParams({
    attempt: workflow.attempt?.id ?? "",
    name: path.split("/")[0] ?? "",
  });
  const download = (
    <a
      className="button"
      href={`/api/runs/${workflow.run_id}/layer?${layer}`}
      download={`${layer.get("name")}.tar`}
    >
      <Download />
      Its directory
    </a>
  );
  return (
    <div className="split mirrored">
      <Card title="Files">
        <LongList label="Files of the snapshot" items={workflow.sources} rowPixels={32}>
          {(file) => (
            <button
              type="button"
              className="entry"
              aria-pressed={file.path === path}
              title={visible(file.path)}
              onClick={() => address.set({ path: file.path }, true)}
            >
              <span className="clip grow">{visible(file.path)}</span>
              <span className="note">{bytes(file.bytes)}</span>
            </button>
          )}
        </LongList>
      </Card>
      <Card title={path} actions={file && download}>
        {lines ? (
          <LongList key={path} label="Lines of the file" items={lines} rowPixels={22}>
            {(line, index) => (
              <div className="line">
                <span className="note serial">{index + 1}</span>
                <span className="text">{visible(line)}</span>
              </div>
            )}
          </LongList>
        ) : (
          <Empty
            icon={FileQuestion}
            title={
              file ? "This file is binary, or too large to show" : "This code has no such file"
            }
          />
        )}
      </Card>
    </div>
  );
}
