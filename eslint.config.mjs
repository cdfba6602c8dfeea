import { createRequire } from "node:module";

// The repository's one set of npm packages lives with the tests.
const require = createRequire(new URL("tests/e2e/node/", import.meta.url));
const js = require("@eslint/js");
const globals = require("globals");

export default [
  { ignores: ["target/", ".tools/"] },
  js.configs.recommended,
  { ignores: ["src/**"], languageOptions: { globals: globals.node } },
  { files: ["src/**/*.js"], languageOptions: { globals: globals.browser } },
];
