import { appendFileSync, readFileSync } from "node:fs";
import { defineConfig, type Plugin } from "vite";

const LICENCES = "licenses.txt";

/** Vite lists the licences of scripts alone. */
const fontLicence: Plugin = {
  name: "font-licence",
  writeBundle({ dir }) {
    const text = readFileSync("node_modules/@fontsource-variable/inter/LICENSE", "utf8");
    appendFileSync(`${dir}/${LICENCES}`, `\n## Inter (OFL-1.1)\n\n${text}`);
  },
};

export default defineConfig({
  base: "/console/",
  plugins: [fontLicence],
  server: { proxy: { "/api": process.env.BOTFERRY_URL ?? "http://127.0.0.1:7420" } },
  build: {
    license: { fileName: LICENCES },
    // The content security policy allows no `data:` URL.
    assetsInlineLimit: 0,
    cssTarget: ["chrome123", "firefox120", "safari17.5"],
    // Libraries mark their modules for servers that render, and here none does.
    rolldownOptions: { checks: { moduleLevelDirective: false } },
    modulePreload: { polyfill: false },
  },
});
