import "./styles/base.css";
import "./styles/parts.css";
import "./styles/run.css";
import { QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { Router } from "wouter";
import { cache } from "./api/queries";
import { SessionGate } from "./api/session";
import { Shell } from "./Shell";
import { restoreTheme } from "./ui/theme";

const BASE = "/console";

restoreTheme();
if (location.pathname === "/") history.replaceState(null, "", `${BASE}/runs${location.hash}`);

createRoot(document.getElementById("console") as HTMLElement).render(
  <QueryClientProvider client={cache}>
    <Router base={BASE}>
      <SessionGate>
        <Shell />
      </SessionGate>
    </Router>
  </QueryClientProvider>,
);
