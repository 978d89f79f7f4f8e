// The paths are relative to the repository's root, from which `npm run lint` runs ESLint.

import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["src/pages/*.js"], languageOptions: { globals: globals.browser } },
  // The tests hold functions that run in the page.
  { files: ["tests/page/*.mjs"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
